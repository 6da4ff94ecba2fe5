package screen

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image/png"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	xySchema = `"x":{"type":"integer","minimum":0,"maximum":1279},"y":{"type":"integer","minimum":0,"maximum":799}`
	// Providers refuse a larger picture, and with it the whole conversation.
	maxPictureBytes  = 3 << 20
	maxPictureHeight = 8000
)

// gesture defines a tool that gives a desktop some input.
func gesture[Args any](env tools.Env, s *screens.Session, name, description, schema string, command func(context.Context, Args) (*request, error)) tools.Tool {
	tool := tools.Tool{Name: name, Description: description, InputSchema: schema, InOrder: true}
	return tools.Define(env.Redactor, tool, func(ctx context.Context, args Args, _ tools.Call) (tools.Result, error) {
		req, err := command(ctx, args)
		if err == nil {
			_, err = s.Do(ctx, req, nil)
		}
		return tools.Result{Text: "Done."}, err
	})
}

// Desktop returns the built-in tools that a desktop session adds.
func Desktop(env tools.Env, s *screens.Session) []tools.Tool {
	point := object(xySchema, "x", "y")
	const delta = `{"type":"integer","minimum":-10000,"maximum":10000}`
	return []tools.Tool{
		tools.Define(env.Redactor, tools.Tool{
			Name: "screenshot", Effects: tools.Read, InOrder: true, InputSchema: object(""),
			Description: "See the desktop, which is 1280 by 800 pixels. Positions count from its top left.",
		}, func(ctx context.Context, _ struct{}, _ tools.Call) (tools.Result, error) {
			resp, err := s.Do(ctx, &request{Kind: &computerv1.Request_Screenshot{Screenshot: &computerv1.Screenshot{}}}, nil)
			if err != nil {
				return tools.Result{}, err
			}
			return picture(ctx, env, s, resp.GetPng())
		}),
		gesture(env, s, "click", "Click a point of the desktop.",
			object(xySchema+`,"button":{"type":"string","enum":["left","right","middle"]},"clicks":{"type":"integer","enum":[1,2]}`, "x", "y"), clickPoint),
		gesture(env, s, "type", "Type into the window that has the focus.",
			object(`"text":{"type":"string"},"submit":{"type":"boolean","description":"Then press Enter"}`, "text"), typeText),
		gesture(env, s, "key", "Press a key, such as Enter, Escape or Control+l.", keysSchema, pressKeys),
		gesture(env, s, "scroll", "Scroll by dy pixels down or dx right, at x and y or else where the pointer is.",
			object(`"dx":`+delta+`,"dy":`+delta+`,`+xySchema), scroll),
		gesture(env, s, "drag", "Drag with the left button.", object(`"from":`+point+`,"to":`+point, "from", "to"), drag),
	}
}

func clickPoint(_ context.Context, args clickArgs) (*request, error) {
	return &request{Kind: &computerv1.Request_Click{Click: &computerv1.Click{
		At: &computerv1.Point{X: args.X, Y: args.Y}, Button: args.Button, Double: args.Clicks == 2,
	}}}, nil
}

type scrollArgs struct {
	Dx, Dy int32
	X, Y   *int32
}

func scroll(_ context.Context, args scrollArgs) (*request, error) {
	command := &computerv1.Scroll{By: &computerv1.Point{X: args.Dx, Y: args.Dy}}
	switch {
	case args.Dx == 0 && args.Dy == 0:
		return nil, errors.New("give dx or dy, other than 0")
	case (args.X == nil) != (args.Y == nil):
		return nil, errors.New("give both x and y, or neither")
	case args.X != nil:
		command.At = &computerv1.Point{X: *args.X, Y: *args.Y}
	}
	return &request{Kind: &computerv1.Request_Scroll{Scroll: command}}, nil
}

func drag(_ context.Context, args struct{ From, To *computerv1.Point }) (*request, error) {
	return &request{Kind: &computerv1.Request_Drag{Drag: &computerv1.Drag{From: args.From, To: args.To}}}, nil
}

// picture publishes a screenshot, and shows it to the model.
func picture(ctx context.Context, env tools.Env, s *screens.Session, content []byte) (tools.Result, error) {
	size, err := png.DecodeConfig(bytes.NewReader(content))
	if err != nil {
		return tools.Result{}, errors.New("there is no picture, as a dialog has opened; see it with browser_snapshot")
	}
	a, _, err := env.Artifacts.WritePNG(ctx, s.NextPicture(), content)
	if err != nil {
		return tools.Result{}, err
	}
	summary := fmt.Sprintf("%s, %d by %d pixels", a.GetName(), size.Width, size.Height)
	result := tools.Result{Text: "[" + summary + "]", Kind: KindScreenshot, Summary: summary, DataJSON: tools.ToJSON(tools.Data{"id": a.GetId(), "name": a.GetName()})}
	if len(content) > maxPictureBytes || size.Height > maxPictureHeight {
		result.Text += " It is published, but is too large to show you."
	} else {
		result.Media = []*agentloopv1.Media{media.Of(content, a.GetName())}
	}
	return result, nil
}
