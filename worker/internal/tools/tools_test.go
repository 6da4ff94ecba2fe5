package tools_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

func wantFault(t *testing.T, err error, code, want string) {
	t.Helper()
	if f, ok := errors.AsType[*fault.Error](err); !ok || f.Code != code || f.Hint == "" || !strings.Contains(f.Message, want) {
		t.Errorf("error = %v, want %s naming %q", err, code, want)
	}
}

func TestBuiltins(t *testing.T) {
	b := newBench(t, nil)
	for want, list := range map[string][]tools.Tool{
		"read write edit ls grep glob bash apply_patch clock todo webfetch http artifacts ": must(tools.Builtins(b.env, "all", nil)),
		"read ls grep glob clock todo webfetch ":                                            must(tools.Builtins(b.env, "read-only", nil)),
		"read bash ":                                                                        must(tools.Builtins(b.env, "", []string{"bash", "read", "bash"})),
		"":                                                                                  must(tools.Builtins(b.env, "none", nil)),
	} {
		got, size := "", 0
		for _, tool := range list {
			got, size = got+tool.Name+" ", size+len(tool.Name+tool.Description+tool.InputSchema)
		}
		// Every request to a model pays for these definitions.
		if got != want || size > 5500 {
			t.Errorf("got %q in %d bytes, want %q", got, size, want)
		}
	}
	_, err := tools.Builtins(b.env, "", []string{"read", "navigate"})
	wantFault(t, err, fault.Unsupported, "navigate")
	_, err = tools.Builtins(b.env, "some", nil)
	wantFault(t, err, fault.Validation, "some")
}

func TestBadArguments(t *testing.T) {
	b := newBench(t, nil)
	b.fails("read", args{}, "missing property 'path'")
	b.fails("read", args{"path": "f", "file": "f"}, "'file' not allowed")
	b.fails("read", args{"path": "f", "offset": "2"}, "'offset': got string, want integer")
	b.fails("write", args{"path": "f", "content": nil}, "missing property 'content'")
	b.fails("grep", args{"pattern": "a", "output_mode": "lines"}, "'output_mode'")
	b.fails("bash", args{"command": "true", "timeoutMs": 600_001}, "'timeoutMs'")
	for input, ok := range map[string]bool{"": true, `{"path":`: false, `[]`: false, `null`: false} {
		if _, err := b.tool("ls").Run(t.Context(), tools.Call{InputJSON: input}); ok != (err == nil) {
			t.Errorf("ls %s: error = %v", input, err)
		}
	}
}

func TestCheckCwd(t *testing.T) {
	b := newBench(t, files{"app/f": ""})
	check(b.env.Root.Symlink("app", "link"))
	for cwd, want := range map[string]string{"": ".", "/workspace": ".", "./app/": "app", "/workspace/app": "app", "link": "app"} {
		if got, err := tools.CheckCwd(b.env.Root, "/workspace", cwd); got != want || err != nil {
			t.Errorf("CheckCwd(%q) = %q, %v", cwd, got, err)
		}
	}
	for _, cwd := range []string{"missing", "app/f", "..", "/app"} {
		_, err := tools.CheckCwd(b.env.Root, "/workspace", cwd)
		wantFault(t, err, fault.Validation, cwd)
	}
}

func TestTopLevel(t *testing.T) {
	b := newBench(t, files{"a/f": "", "b\nc": ""})
	for i := range 40 {
		b.put(fmt.Sprint("f", i), "")
	}
	if got := tools.TopLevel(b.env); len(got) != 30 || strings.Join(got[:3], " ") != `a/ "b\nc" f0` {
		t.Errorf("got %q", got)
	}
}

func TestSkills(t *testing.T) {
	b := newBench(t, nil)
	fsys := fstest.MapFS{
		"skills/fix/SKILL.md":   {Data: []byte("---\nname: fixer\ndescription: Fixes.\n---\nRun the tests.\n")},
		"skills/fix/big.md":     {Data: []byte(strings.Repeat("x", 64<<10-5) + token)},
		"skills/other/SKILL.md": {Data: []byte("Not listed.")},
	}
	tool := tools.Skills(fsys, []skill.Skill{must(skill.Load(fsys, "fix"))}, b.env.Redactor)
	for _, name := range []string{"fix", "fixer"} {
		if got := must(b.call(tool, args{"name": name, "file": ""})).Text; got != "Run the tests.\n\n[Files of this skill, to load with file: big.md]" {
			t.Errorf("got %q", got)
		}
	}
	if got := must(b.call(tool, args{"name": "fix", "file": "big.md"})).Text; strings.TrimLeft(got, "x") != "[reda\n[Cut at 64 KiB.]" {
		t.Errorf("got %q", strings.TrimLeft(got, "x"))
	}
	for _, input := range []args{{"name": "other"}, {"name": "fix", "file": "../other/SKILL.md"}} {
		if result, err := b.call(tool, input); err == nil {
			t.Errorf("%v gave %q", input, result.Text)
		}
	}
}
