package jsonsize_test

import (
	"testing"

	"github.com/tailscale/hujson"

	"github.com/trestle-run/trestle/internal/platform/jsonsize"
)

// built measures what the parser made.
func built(v hujson.Value) (depth, values int) {
	var members []hujson.Value
	switch v := v.Value.(type) {
	case *hujson.Object:
		for _, m := range v.Members {
			members = append(members, m.Value)
		}
	case *hujson.Array:
		members = v.Elements
	default:
		return 0, 0
	}
	for _, m := range members {
		d, n := built(m)
		depth, values = max(depth, d), values+n
	}
	return depth + 1, values + max(1, len(members))
}

func FuzzOf(f *testing.F) {
	f.Add(`{"a": [1, {}, "]\"[,\\"], /* [[, */ "b": [[null],], // "[` + "\n}")
	f.Add(`"[["`)
	f.Add(`[/*/]*/[]]`)
	f.Fuzz(func(t *testing.T, text string) {
		got := jsonsize.Of([]byte(text))
		v, err := hujson.Parse([]byte(text))
		if err != nil {
			return
		}
		// A trailing comma counts too.
		if depth, values := built(v); got.Depth != depth || got.Values < values || got.Values > 2*values {
			t.Fatalf("Of(%q) = %+v, and the parser built %d values, %d deep", text, got, values, depth)
		}
	})
}
