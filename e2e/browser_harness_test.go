package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const importComputer = `const { computer, humanInput, step } = await import("@trestle/sdk");
	const problem = (work) => work.then(() => "none", (e) => e.code + " " + e.message);`

// move is one call of an agent's. In its input, <<button "Save">> stands for the
// reference that the newest such line had. Its result must match want, in which
// "!" begins a pattern that must not. A result begins with "ok" or "error".
type move struct {
	tool, input string
	want        []string
}

func do(tool, input string, want ...string) move { return move{tool, input, want} }

var lineOf = regexp.MustCompile(`<<.*?>>`)

// moves is a model that makes them one by one, and checks each result.
func moves(t *testing.T, all ...move) fakemodel.Handler {
	return func(r fakemodel.Request) fakemodel.Reply {
		var seen string
		for _, m := range r.Messages {
			for _, result := range m.ToolResults {
				seen += result.Text + "\n"
			}
		}
		if step := r.Step(); step > 0 {
			made, result := all[step-1], r.Last().ToolResults[0]
			text := map[bool]string{false: "ok ", true: "error "}[result.IsError] + result.Text
			want := made.want
			if !slices.ContainsFunc(want, func(p string) bool { return strings.HasPrefix(p, "^error") }) {
				want = append([]string{"^ok"}, want...)
			}
			for _, pattern := range want {
				pattern, barred := strings.CutPrefix(pattern, "!")
				if regexp.MustCompile(pattern).MatchString(text) == barred {
					t.Errorf("move %d, %s %s: match of %q is %v in:\n%.3000s", step, made.tool, made.input, pattern, barred, text)
				}
			}
		}
		if r.Step() == len(all) {
			return fakemodel.Text("done")
		}
		next := all[r.Step()]
		return fakemodel.Call(next.tool, lineOf.ReplaceAllStringFunc(next.input, func(line string) string {
			found := regexp.MustCompile(regexp.QuoteMeta(line[2:len(line)-2])+`.*\[ref=(e\d+)\]`).FindAllStringSubmatch(seen, -1)
			if found == nil {
				t.Errorf("no snapshot has had %s", line)
				return `"e0"`
			}
			return fmt.Sprintf("%q", found[len(found)-1][1])
		}))
	}
}

// servePages serves paths and their HTML in turn, in which OTHER stands for the
// same server under a name that makes it another site.
func servePages(t *testing.T, pages ...string) (url string, mux *http.ServeMux) {
	mux = http.NewServeMux()
	url = serveHTTP(t, mux)
	for i := 0; i < len(pages); i += 2 {
		mux.HandleFunc(pages[i], func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			fmt.Fprint(w, "<!doctype html>", strings.ReplaceAll(pages[i+1], "OTHER", strings.Replace(url, "127.0.0.1", "localhost", 1)))
		})
	}
	return url, mux
}

// browse has an agent make moves in a browser that starts at url, and then runs more of the program.
func browse(t *testing.T, url, then string, all ...move) job {
	return job{
		descriptor: fmt.Sprintf(`"egress": {"level": "custom", "allow": [%q]},`, regexp.MustCompile(`127[\d.:]+`).FindString(url)),
		body: importComputer + fmt.Sprintf(`const browser = await computer.openBrowser({ startUrl: %q });
			const said = await agent("browse", { session: browser }); %s; return said;`, url, then),
		model: moves(t, all...),
	}
}
