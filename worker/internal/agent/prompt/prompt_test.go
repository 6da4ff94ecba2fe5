package prompt

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/skill"
)

const secret = "QZ-hunter2-swordfish"

func root(t *testing.T, files map[string]string) *os.Root {
	t.Helper()
	r, err := os.OpenRoot(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	for name, text := range files {
		if err := r.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := r.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func input(t *testing.T, pkg, workspace map[string]string) Input {
	r := redact.New()
	r.Add("KEY", secret)
	return Input{Package: root(t, pkg), Workspace: root(t, workspace), Cwd: ".", Redactor: r,
		Now: time.Date(2030, 1, 1, 23, 0, 0, 0, time.FixedZone("", -7200))}
}

func shown(in Input) (files []string) {
	for _, m := range regexp.MustCompile(`<AGENTS.md source="(\w+)" path="(.*)">`).FindAllStringSubmatch(strings.Join(Instructions(in), "\n"), -1) {
		files = append(files, m[1]+":"+m[2])
	}
	return files
}

func TestABareAgentGetsOnlyTheDate(t *testing.T) {
	if got := Instructions(input(t, nil, nil)); !slices.Equal(got, []string{"<env>\nToday is Wednesday, 2030-01-02 (UTC).\n</env>"}) {
		t.Errorf("got %q", got)
	}
}

func TestStablePartsComeFirst(t *testing.T) {
	in := input(t, map[string]string{"AGENTS.md": "\uFEFFone\r\ntwo </AGENTS.md>\r\n"}, nil)
	in.HasTools, in.Dir, in.Entries = true, "/workspace", []string{"src/", "</env>"}
	in.Skills = []skill.Skill{{Name: "tides", Description: "Reads tide tables."}}
	got := Instructions(in)
	for i, want := range []string{guidance, ">\none\ntwo &lt;/AGENTS.md>\n</AGENTS.md>", "- tides: Reads tide tables.\n", "src/, &lt;/env>\n</env>"} {
		if !strings.Contains(got[i], want) {
			t.Errorf("part %d is %q, without %q", i, got[i], want)
		}
	}
}

func TestWhichFilesAreFound(t *testing.T) {
	files := map[string]string{"copy/AGENTS.md": "package", "lower/agents.md": "x", "pipe/keep": "", "out/keep": ""}
	for _, dir := range []string{".", "z", "a/b", "1/2/3/4/5/6", "1/2/3/4/5/6/7", ".git", "node_modules/x", "a/dist"} {
		files[dir+"/AGENTS.md"] = dir
	}
	in := input(t, map[string]string{"AGENTS.md": "package", "sub/AGENTS.md": "sub"}, files)
	if err := syscall.Mkfifo(filepath.Join(in.Workspace.Name(), "pipe/AGENTS.md"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := in.Workspace.Symlink(filepath.Join(in.Package.Name(), "sub/AGENTS.md"), "out/AGENTS.md"); err != nil {
		t.Fatal(err)
	}
	want := []string{"workflow:AGENTS.md", "workspace:AGENTS.md", "workspace:1/2/3/4/5/6/AGENTS.md", "workspace:a/b/AGENTS.md", "workspace:z/AGENTS.md"}
	if got := shown(in); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	in.Cwd = "a"
	if got := shown(in); !slices.Equal(got, []string{"workflow:AGENTS.md", "workspace:b/AGENTS.md"}) {
		t.Errorf("under a: got %q", got)
	}
}

func TestLimitsFavourTheTop(t *testing.T) {
	for size, count := range map[int]int{1: 16, 40 << 10: 4} {
		files := map[string]string{"z/AGENTS.md": strings.Repeat("~", size)}
		for i := range 20 {
			files[fmt.Sprintf("a/%d/AGENTS.md", i)] = fmt.Sprint(i, strings.Repeat("~", size))
		}
		in := input(t, nil, files)
		if got := shown(in); len(got) != count || !slices.Contains(got, "workspace:z/AGENTS.md") || strings.Count(Instructions(in)[0], "~") > maxTotalBytes {
			t.Errorf("files of %d bytes: got %q", size, got)
		}
	}
}

func TestACutNeverHalvesASecret(t *testing.T) {
	in := input(t, nil, nil)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Repeat("x", maxFileBytes-rapid.IntRange(0, 30).Draw(t, "short")) + secret + strings.Repeat("y", 40)
		if err := in.Workspace.WriteFile("AGENTS.md", []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if got := Instructions(in)[0]; strings.Contains(got, secret[:1]) || !strings.Contains(got, "was cut") {
			t.Fatalf("it ends %q", got[len(got)-90:])
		}
	})
}
