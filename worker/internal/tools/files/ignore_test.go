package files_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
)

func TestSearchesSkipWhatGitIgnoresUnlessItIsNamed(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{
		".gitignore": "out/\r\n*.log\r\n/gen/*\r\n", "out/a.js": strings.Repeat("needle\n", 120), "out/deep/b.log": "pin", "gen/c.js": "pin",
		"src/a.js": "needle", "src/x.log": "needle", "env/.gitignore": "*", "env/d.js": "pin", "clone/.git/HEAD": "", "clone/y.log": "thread",
	})
	b.Gives("grep", args{"pattern": "needle"}, "src/a.js:1:needle")
	b.Gives("grep", args{"pattern": "needle", "path": "src"}, "src/a.js:1:needle")
	b.Gives("grep", args{"pattern": "thread"}, "clone/y.log:1:thread")
	b.Put("logs/app.log", "an error")
	b.Gives("grep", args{"pattern": "error", "path": "logs"}, "logs/app.log:1:an error")
	b.Ends("grep", args{"pattern": "pin"}, "to search there, name its path.")
	b.Gives("grep", args{"pattern": "pin|needle", "path": []string{"out", "gen", "env", "src/x.log"}, "output_mode": "count"},
		"out/a.js:120\nout/deep/b.log:1\ngen/c.js:1\nenv/d.js:1\nsrc/x.log:1")
	for pattern, want := range map[string]string{"**/*.js": "src/a.js", "out/**/*.js": "out/a.js", "**/out/*.js": "out/a.js", "src/*.log": "src/x.log", "**/x.log": "src/x.log"} {
		b.Gives("glob", args{"pattern": pattern}, want)
	}
	b.Env.Cwd = "src"
	b.Gives("grep", args{"pattern": "needle"}, "a.js:1:needle")
	b.Env.Cwd = "out"
	b.Gives("grep", args{"pattern": "pin"}, "deep/b.log:1:pin")
}

func TestIgnoreRulesMeanWhatTheyDoToGit(t *testing.T) {
	content := toolstest.Files{"a/.gitignore": "!x.log\n/top\n"}
	for _, dir := range []string{"", "a/", "a/b/", "b/", "b/a/c/"} {
		for _, name := range []string{"x.log", "y.c", "top", "#h", "!n", "s ", "{y.c,top}", "é"} {
			content[dir+name] = ""
		}
	}
	b := toolstest.New(t, content)
	git := func(words ...string) string {
		cmd := exec.CommandContext(t.Context(), "git", words...)
		cmd.Dir, cmd.Env = b.Env.Root.Name(), []string{"GIT_CONFIG_NOSYSTEM=1"}
		return string(toolstest.Must(cmd.Output()))
	}
	git("init", "-q")
	b.Put(".git/info/exclude", "é\n")
	for _, rules := range []string{
		"*.log", "\uFEFF*.log\r\n/top\r\n", "a/", "/b", "a/b", "b/**\n!b/top", "**/a/c", "b/**/top", "*\n!*/\n!*.c", "a\n!a/top", "/*\n!/a",
		"#h\n\\!n", "\\#h\ntop  \ns\\ ", "{y.c,top}", "[x-y].*\n![!x].c", "top/", "[\n?op", "!é",
	} {
		b.Put(".gitignore", rules)
		want := strings.Split(strings.TrimSuffix(git("ls-files", "-oz", "--exclude-standard"), "\x00"), "\x00")
		got := strings.Split(b.Use("glob", args{"pattern": "**/*"}).Text, "\n")
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("with %q, glob found\n%q, and git\n%q", rules, got, want)
		}
	}
}
