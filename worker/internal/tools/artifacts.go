package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
)

// KindArtifact is the kind of the artifacts tool's results: action, id, name, size, truncated.
const KindArtifact = "artifact"

// Artifacts is the run's published files.
type Artifacts interface {
	// WriteText masks text and stores it.
	WriteText(ctx context.Context, name, contentType, text string) (a *artifactv1.Artifact, url string, err error)
	// WritePNG stores a screenshot, with a number in its name.
	WritePNG(ctx context.Context, number int32, png []byte) (a *artifactv1.Artifact, url string, err error)
	// Read returns the newest of a name, with up to limit of its first bytes.
	Read(ctx context.Context, name string, limit int64) (*artifactv1.Artifact, []byte, error)
}

type artifactArgs struct {
	Action, Name, ContentType string
	Content                   *string
}

func artifactsTool(env Env) Tool {
	return define(env.Redactor, Tool{
		Name: "artifacts", NoFiles: true,
		Description: "Publish text as a file that outlives the run and get its link, or read this run's newest artifact of a name.",
		InputSchema: `{"type":"object","properties":{
			"action":{"type":"string","enum":["write","read"]},
			"name":{"type":"string","minLength":1},
			"content":{"type":"string"},
			"contentType":{"type":"string"}
		},"required":["action","name"],"additionalProperties":false}`,
	}, func(ctx context.Context, args artifactArgs, _ Call) (Result, error) {
		switch {
		case args.Action == "write" && args.Content == nil:
			return Result{}, errors.New("write needs content")
		case args.Action == "write":
			a, url, err := env.Artifacts.WriteText(ctx, args.Name, cmp.Or(args.ContentType, "text/plain"), *args.Content)
			if err != nil {
				return Result{}, err
			}
			return artifactResult(args.Action, a, fmt.Sprintf("Published %s (%d bytes) at %s", a.GetName(), a.GetSize(), url), false), nil
		case args.Content != nil && *args.Content != "":
			return Result{}, errors.New("read takes no content; use write to publish it")
		}
		return readArtifact(ctx, env, args.Name)
	})
}

func readArtifact(ctx context.Context, env Env, name string) (Result, error) {
	a, head, err := env.Artifacts.Read(ctx, name, maxLine)
	if err != nil {
		return Result{}, err
	}
	if isBinary(head) {
		return Result{}, fmt.Errorf("%s is a binary file (%s, %d bytes), and this tool reads only text", name, a.GetContentType(), a.GetSize())
	}
	stream, whole := env.Redactor.Stream(), int64(len(head)) == a.GetSize()
	masked := stream.Write(string(head))
	if whole { // Or else the tail may be half of a secret.
		masked += stream.Flush()
	}
	text := firstChars(masked, maxReadChars)
	truncated := !whole || text != masked
	if truncated {
		text += fmt.Sprintf("\n[Cut at %d characters; the artifact has %d bytes.]", maxReadChars, a.GetSize())
	}
	return artifactResult("read", a, cmp.Or(text, "[The artifact is empty.]"), truncated), nil
}

func artifactResult(action string, a *artifactv1.Artifact, text string, truncated bool) Result {
	return Result{
		Text: text, Kind: KindArtifact, Summary: action + " " + a.GetName(),
		DataJSON: toJSON(data{"action": action, "id": a.GetId(), "name": a.GetName(), "size": a.GetSize(), "truncated": truncated}),
	}
}
