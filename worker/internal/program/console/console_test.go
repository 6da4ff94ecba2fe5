package console

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

func TestLinesDoNotDependOnHowTheyAreWritten(t *testing.T) {
	const secret = "first-half-4f9a\nsecond-half-77c1"
	g := mask.New()
	g.Add("KEY", secret)
	long := strings.Repeat("é", mask.MaxLineBytes)
	printed := "one\r\n\nkey: " + secret + "!\n" + long + "\nlast first-ha"
	want := []string{"one", "", "key: [redacted:KEY]!", long[:mask.MaxLineBytes-4] + "…", "last first-ha"}
	rapid.Check(t, func(t *rapid.T) {
		var got []string
		c := New(g, func(e *runnerv1.Event) {
			g.Pass(e)
			got = append(got, e.GetProgramOutput().GetText())
		})
		w, rest := c.Writer("stdout"), []byte(printed)
		for _, size := range rapid.SliceOfN(rapid.IntRange(1, 9), 0, 20).Draw(t, "sizes") {
			_, _ = w.Write(rest[:size])
			rest = rest[size:]
		}
		_, _ = w.Write(rest)
		if c.Flush(); !slices.Equal(got, want) {
			t.Fatalf("got %.60q", got)
		}
	})
}
