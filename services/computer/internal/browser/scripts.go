package browser

import (
	"context"
	"embed"
	"errors"
	"sync"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/services/computer/chromium"
)

//go:embed scripts/*.ts
var scripts embed.FS

// The functions that run in a page, with an element as this.
var (
	aimScript      = script("aim")
	liftScript     = script("lift")
	fillScript     = script("fill")
	chooseScript   = script("choose")
	downloadScript = script("download")
)

// script compiles one when it is first used, so that building Trestle needs no Node.
func script(name string) func() string {
	return sync.OnceValue(func() string {
		source, err := scripts.ReadFile("scripts/" + name + ".ts")
		result := api.Transform(string(source), api.TransformOptions{Loader: api.LoaderTS})
		if err != nil || len(result.Errors) > 0 {
			panic("the embedded script " + name + " does not compile")
		}
		return string(result.Code)
	})
}

// verdict is what one of them returns.
type verdict struct {
	Gone bool
	// Problem continues a sentence that begins with the reference.
	Problem string
	X, Y    float64
	// Download says that a click may begin one, and Done that the script has left nothing to do.
	Download, Done bool
	// Decorated is a checkbox or a radio button that lies under its own picture.
	Decorated bool
}

func (b *Browser) run(ctx context.Context, ref string, e *element, script func() string, values ...any) (v verdict, err error) {
	var resolved struct{ Object remote }
	err = b.Call(ctx, e.frame.session, "DOM.resolveNode", args{"backendNodeId": e.node}, &resolved)
	if err == nil {
		err = b.callOn(ctx, e.frame.session, resolved.Object.ObjectID, script(), &v, values...)
	}
	if _, refused := errors.AsType[*chromium.Refusal](err); refused || v.Gone {
		return v, stale(ref)
	} else if v.Problem != "" {
		return v, failure("%s %s", ref, v.Problem)
	}
	return v, err
}
