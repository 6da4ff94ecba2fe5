package builtin_test

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/builtin"
	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
)

func TestBuiltins(t *testing.T) {
	b := toolstest.New(t, nil)
	for want, list := range map[string][]tools.Tool{
		"read write edit ls grep glob bash apply_patch clock todo webfetch http artifacts ": toolstest.Must(builtin.Select(b.Env, "all", nil)),
		"read ls grep glob clock todo webfetch ":                                            toolstest.Must(builtin.Select(b.Env, "read-only", nil)),
		"read bash ":                                                                        toolstest.Must(builtin.Select(b.Env, "", []string{"bash", "read", "bash"})),
		"":                                                                                  toolstest.Must(builtin.Select(b.Env, "none", nil)),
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
	_, err := builtin.Select(b.Env, "", []string{"read", "navigate"})
	toolstest.WantFault(t, err, fault.Unsupported, "navigate")
	_, err = builtin.Select(b.Env, "some", nil)
	toolstest.WantFault(t, err, fault.Validation, "some")
}

func TestBadArguments(t *testing.T) {
	b := toolstest.New(t, nil)
	b.Fails("read", args{}, "missing property 'path'")
	b.Fails("read", args{"path": "f", "file": "f"}, "'file' not allowed")
	b.Fails("read", args{"path": "f", "offset": "2"}, "'offset': got string, want integer")
	b.Fails("write", args{"path": "f", "content": nil}, "missing property 'content'")
	b.Fails("grep", args{"pattern": "a", "output_mode": "lines"}, "'output_mode'")
	b.Fails("bash", args{"command": "true", "timeoutMs": 600_001}, "'timeoutMs'")
	for input, ok := range map[string]bool{"": true, `{"path":`: false, `[]`: false, `null`: false} {
		if _, err := b.Tool("ls").Run(t.Context(), tools.Call{InputJSON: input}); ok != (err == nil) {
			t.Errorf("ls %s: error = %v", input, err)
		}
	}
}

func TestSkills(t *testing.T) {
	b := toolstest.New(t, nil)
	fsys := fstest.MapFS{
		"skills/fix/SKILL.md":   {Data: []byte("---\nname: fixer\ndescription: Fixes.\n---\nRun ${CLAUDE_SKILL_DIR}/t on $ARGUMENTS in ${CLAUDE_PROJECT_DIR}.\n")},
		"skills/fix/big.md":     {Data: []byte(strings.Repeat("x", 64<<10-5) + toolstest.Token)},
		"skills/other/SKILL.md": {Data: []byte("Not listed.")},
	}
	tool := builtin.Skills(b.Env, fsys, []skill.Skill{toolstest.Must(skill.Load(fsys, "fix"))})
	inside := b.Env.Cell.Inside()
	dir := inside.Package() + "/skills/fix"
	for _, name := range []string{"fix", "fixer"} {
		got := toolstest.Must(b.Call(tool, args{"name": name, "file": ""})).Text
		want := "Run " + dir + "/t on $ARGUMENTS in " + inside.Workspace + ".\n\n" +
			"[$ARGUMENTS stands for the details of your task.]\n[Files of this skill, to load with file: big.md]"
		if !strings.HasPrefix(got, "[This skill's directory is "+dir+",") || !strings.HasSuffix(got, want) {
			t.Errorf("got %q", got)
		}
	}
	if got := toolstest.Must(b.Call(tool, args{"name": "fix", "file": "big.md"})).Text; strings.TrimLeft(got, "x") != "[reda\n[There is more. Continue with offset 65536.]" {
		t.Errorf("got %q", strings.TrimLeft(got, "x"))
	}
	if got := toolstest.Must(b.Call(tool, args{"name": "fix", "file": dir + "/big.md", "offset": 65536})).Text; got != "cted:TOKEN]" {
		t.Errorf("the rest is %q", got)
	}
	b.Fails("read", args{"path": dir + "/big.md"}, "the tool for skills' files")
	for _, input := range []args{{"name": "other"}, {"name": "fix", "offset": 9999}, {"name": "fix", "file": "../other/SKILL.md"}} {
		if result, err := b.Call(tool, input); err == nil {
			t.Errorf("%v gave %q", input, result.Text)
		}
	}
}

func TestClockAndTodo(t *testing.T) {
	b := toolstest.New(t, nil)
	if text := b.Use("clock", args{"timezone": "Asia/Kolkata"}).Text; !strings.Contains(text, "+05:30 Asia/Kolkata") {
		t.Errorf("clock gave %s", text)
	}
	b.Fails("clock", args{"timezone": "Mars"}, "unknown time zone")
	b.Gives("todo", args{"todos": []args{{"content": "a", "status": "completed"}, {"content": "b", "status": "pending"}}}, "1 of 2 done\n[completed] a\n[pending] b")
}
