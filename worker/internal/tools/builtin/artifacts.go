package builtin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// KindArtifact is the kind of the artifacts tool's results: action, id, name, size, truncated.
const KindArtifact = "artifact"

// maxArtifactBytes is how much of an artifact is fetched to be read.
const maxArtifactBytes = 1 << 20

type artifactArgs struct {
	Action, Name, ContentType string
	Content                   *string
}

func artifactsTool(env tools.Env) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "artifacts", NoFiles: true,
		Description: "Publish text as a file that outlives the run and get its link, or read this run's newest artifact of a name.",
		InputSchema: `{"type":"object","properties":{
			"action":{"type":"string","enum":["write","read"]},
			"name":{"type":"string","minLength":1},
			"content":{"type":"string"},
			"contentType":{"type":"string"}
		},"required":["action","name"],"additionalProperties":false}`,
	}, func(ctx context.Context, args artifactArgs, _ tools.Call) (tools.Result, error) {
		switch {
		case args.Action == "write" && args.Content == nil:
			return tools.Result{}, errors.New("write needs content")
		case args.Action == "write":
			a, url, err := env.Artifacts.WriteText(ctx, args.Name, cmp.Or(args.ContentType, "text/plain"), *args.Content)
			if err != nil {
				return tools.Result{}, err
			}
			return artifactResult(args.Action, a, fmt.Sprintf("Published %s (%d bytes) at %s", a.GetName(), a.GetSize(), url), false), nil
		case args.Content != nil && *args.Content != "":
			return tools.Result{}, errors.New("read takes no content; use write to publish it")
		}
		return readArtifact(ctx, env, args.Name)
	})
}

func readArtifact(ctx context.Context, env tools.Env, name string) (tools.Result, error) {
	a, head, err := env.Artifacts.Read(ctx, name, maxArtifactBytes)
	if err != nil {
		return tools.Result{}, err
	}
	if tools.IsBinary(head) {
		return tools.Result{}, fmt.Errorf("%s is a binary file (%s, %d bytes), and this tool reads only text", name, a.GetContentType(), a.GetSize())
	}
	stream, whole := env.Redactor.Stream(), int64(len(head)) == a.GetSize()
	masked := stream.Write(string(head))
	if whole { // Or else the tail may be half of a secret.
		masked += stream.Flush()
	}
	text := tools.FirstChars(masked, tools.MaxReadChars)
	truncated := !whole || text != masked
	if truncated {
		text += fmt.Sprintf("\n[Cut at %d characters; the artifact has %d bytes.]", tools.MaxReadChars, a.GetSize())
	}
	return artifactResult("read", a, cmp.Or(text, "[The artifact is empty.]"), truncated), nil
}

func artifactResult(action string, a *artifactv1.Artifact, text string, truncated bool) tools.Result {
	return tools.Result{
		Text: text, Kind: KindArtifact, Summary: action + " " + a.GetName(),
		DataJSON: tools.ToJSON(tools.Data{"action": action, "id": a.GetId(), "name": a.GetName(), "size": a.GetSize(), "truncated": truncated}),
	}
}
