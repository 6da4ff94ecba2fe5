package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/spf13/cobra"

	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/skill"
)

// These tests hold the manual to the product. They are here for the command tree.

const checkout = "../../.."

// passage is a fenced block, or a line of prose, whose language is "prose".
type passage struct {
	file, language, text string
	line                 int // Of the text's start.
}

func (p passage) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(checkout, pattern))
	if err != nil || len(files) == 0 {
		t.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return files
}

func readPage(t *testing.T, file string) (passages []passage) {
	t.Helper()
	raw, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	fenced := false
	for i, line := range strings.Split(string(raw), "\n") {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence:
			if fenced = !fenced; fenced {
				passages = append(passages, passage{file, language, "", i + 2})
			}
		case fenced:
			passages[len(passages)-1].text += line + "\n"
		default:
			passages = append(passages, passage{file, "prose", line, i + 1})
		}
	}
	if fenced {
		t.Errorf("%s: a block is not closed", file)
	}
	return passages
}

// manual returns every page's passages in the given languages.
func manual(t *testing.T, languages ...string) (passages []passage) {
	t.Helper()
	for _, pattern := range []string{"README.md", "CHANGELOG.md", "docs/*.md", "examples/*/README.md", "sdk/typescript/README.md"} {
		for _, file := range glob(t, pattern) {
			passages = append(passages, readPage(t, file)...)
		}
	}
	passages = slices.DeleteFunc(passages, func(p passage) bool { return !slices.Contains(languages, p.language) })
	if len(passages) == 0 {
		t.Fatalf("the manual has no %v", languages)
	}
	return passages
}

// Each snippet is a module of its own, so it must import what it uses. One that
// imports "../src/index.js" is a unit test of its page's first snippet.
func TestManualTypeChecks(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs(checkout)
	if err != nil {
		t.Fatal(err)
	}
	dir, sdk := t.TempDir(), filepath.Join(root, "sdk/typescript")
	write := func(name, text string) {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o750); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	last := ""
	for _, p := range manual(t, "ts", "typescript") {
		page, name := strings.TrimPrefix(p.file, checkout), fmt.Sprintf("snippets/%d.ts", p.line)
		if p.file != last {
			name, last = "src/index.ts", p.file
		}
		// Padded, so that tsc names the page's own lines.
		write(filepath.Join(page, name), strings.Repeat("\n", p.line-1)+p.text)
	}
	config, err := json.Marshal(map[string]any{
		"compilerOptions": map[string]any{
			"target": "es2022", "lib": []string{"es2023", "es2024.string"}, "module": "preserve", "moduleDetection": "force",
			"strict": true, "skipLibCheck": true, "noEmit": true, "allowImportingTsExtensions": true,
			"types": []string{"node"}, "typeRoots": []string{sdk + "/node_modules/@types"},
			"paths": map[string][]string{
				"@trestle/sdk":                {sdk + "/src/index.ts"},
				"@trestle/sdk/define":         {sdk + "/src/define/index.ts"},
				"@trestle/sdk/client":         {sdk + "/src/client/index.ts"},
				"@modelcontextprotocol/sdk/*": {sdk + "/node_modules/@modelcontextprotocol/sdk/dist/esm/*"},
				"pdfkit":                      {sdk + "/node_modules/@types/pdfkit"},
				"zod":                         {sdk + "/node_modules/zod"},
			},
		},
		"include": []string{"**/*.ts", root + "/examples/**/*.ts"},
	})
	if err != nil {
		t.Fatal(err)
	}
	write("tsconfig.json", string(config))
	tsc := exec.CommandContext(t.Context(), sdk+"/node_modules/.bin/tsc")
	tsc.Dir = dir
	if out, err := tsc.CombinedOutput(); err != nil {
		t.Errorf("tsc, which `npm ci` in sdk/typescript installs: %v\n%s", err, out)
	}
}

// Each of the client's Python snippets is a whole program.
func TestManualPythonTypeChecks(t *testing.T) {
	t.Parallel()
	dir, args := t.TempDir(), []string{"--strict", "--cache-dir", os.DevNull}
	for _, p := range readPage(t, checkout+"/docs/clients.md") {
		if p.language == "python" {
			file := filepath.Join(dir, fmt.Sprintf("line_%d.py", p.line))
			if err := os.WriteFile(file, []byte(p.text), 0o600); err != nil {
				t.Fatal(err)
			}
			args = append(args, file)
		}
	}
	mypy := exec.CommandContext(t.Context(), checkout+"/.tools/python/bin/mypy", args...)
	mypy.Env = append(os.Environ(), "MYPYPATH="+checkout+"/sdk/python/src")
	if out, err := mypy.CombinedOutput(); err != nil {
		t.Errorf("mypy, which tools/install-python.sh installs: %v\n%s", err, out)
	}
}

// A Go snippet is the body of a function that has a connection and a token.
func TestManualGoCompiles(t *testing.T) {
	t.Parallel()
	const around = `package client
import (
	"context"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)
func _(ctx context.Context, conn *grpc.ClientConn, token string) (any, error) {
%s
	return resp, err
}`
	for _, p := range manual(t, "go") {
		file := filepath.Join(t.TempDir(), "client.go")
		if err := os.WriteFile(file, fmt.Appendf(nil, around, p.text), 0o600); err != nil {
			t.Fatal(err)
		}
		build := exec.CommandContext(t.Context(), "go", "build", file)
		build.Env = append(os.Environ(), "CGO_ENABLED=0") // As the binary is built, so that nothing is compiled again.
		if out, err := build.CombinedOutput(); err != nil {
			t.Errorf("%v: %v\n%s", p, err, out)
		}
	}
}

func TestManualSkills(t *testing.T) {
	for _, p := range manual(t, "markdown") {
		if _, err := skill.Load(fstest.MapFS{"skills/review/SKILL.md": {Data: []byte(p.text)}}, "review"); err != nil {
			t.Errorf("%v: %v", p, err)
		}
	}
}

func TestManualDescriptors(t *testing.T) {
	for _, p := range manual(t, "jsonc", "json") {
		text := p.text
		switch {
		case p.language == "json":
			if !json.Valid([]byte(text)) {
				t.Errorf("%v: not JSON", p)
			}
			continue
		case strings.Contains(text, `"models":`): // A price file, which agentloop's own tests read.
			continue
		case strings.Contains(text, `"version":`):
			if _, err := modelscript.Parse("model.script.jsonc", []byte(text)); err != nil {
				t.Errorf("%v: %v", p, err)
			}
			continue
		case strings.HasPrefix(text, `"triggers"`):
			text = `{"slug": "a", ` + text + "}"
		case strings.HasPrefix(text, `"`):
			text = `{"slug": "a", "triggers": [{"kind": "manual"}], ` + text + "}"
		}
		d, err := descriptor.Parse("workflow.jsonc", []byte(text))
		if err == nil {
			err = d.Unsupported()
		}
		if err != nil {
			t.Errorf("%v: %v", p, err)
		}
	}
}

var (
	codeSpan = regexp.MustCompile("`[^`]+`")
	quoted   = regexp.MustCompile(`'[^']*'|"[^"]*"| #.*`)
	// The word trestle where a shell would run it, and its arguments.
	commandLine = regexp.MustCompile(`(?m)(?:^|[(;&|]|\w=\S* |compose exec \w+) *trestle +([^\n|;&<>)]+)`)
	flagName    = regexp.MustCompile(`(?:^|[ \[])(--?[a-z][a-z0-9-]*)`)
	commandName = regexp.MustCompile(`^[a-z][a-z-]*$`)
)

func hasFlag(cmd *cobra.Command, flag string) bool {
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	if name, long := strings.CutPrefix(flag, "--"); long {
		return cmd.Flag(name) != nil
	}
	return len(flag) == 2 && cmd.Flags().ShorthandLookup(flag[1:]) != nil
}

func anyHasFlag(cmd *cobra.Command, flag string) bool {
	return hasFlag(cmd, flag) || slices.ContainsFunc(cmd.Commands(), func(c *cobra.Command) bool { return anyHasFlag(c, flag) })
}

func TestManualCommands(t *testing.T) {
	root := newRoot()
	root.InitDefaultCompletionCmd()
	check := func(p passage, shell string) {
		shell = quoted.ReplaceAllString(strings.ReplaceAll(shell, "\\\n", " "), " X")
		for _, match := range commandLine.FindAllStringSubmatch(shell, -1) {
			cmd, words := root, strings.Fields(match[1])
			for len(words) > 0 && cmd.HasSubCommands() && commandName.MatchString(words[0]) {
				i := slices.IndexFunc(cmd.Commands(), func(c *cobra.Command) bool { return c.Name() == words[0] || c.HasAlias(words[0]) })
				if i < 0 {
					t.Errorf("%v: `%s` has no command %q", p, cmd.CommandPath(), words[0])
					break
				}
				cmd, words = cmd.Commands()[i], words[1:]
			}
			for _, flag := range flagName.FindAllStringSubmatch(match[1], -1) {
				if !hasFlag(cmd, flag[1]) {
					t.Errorf("%v: `%s` has no flag %s", p, cmd.CommandPath(), flag[1])
				}
			}
		}
	}
	dockers := []string{"--volumes", "--init", "--security-opt"}
	for _, p := range manual(t, "sh", "prose") {
		if p.language == "sh" {
			check(p, p.text)
			continue
		}
		for _, span := range codeSpan.FindAllString(p.text, -1) {
			span = strings.Trim(span, "`")
			check(p, span)
			// A flag that stands alone must be some command's.
			if flag := flagName.FindString(span); strings.HasPrefix(flag, "--") && !slices.Contains(dockers, flag) && !anyHasFlag(root, flag) {
				t.Errorf("%v: no command has the flag %s", p, flag)
			}
		}
	}
}

var (
	markdownLink = regexp.MustCompile(`\]\(([^):]+)\)`) // With no colon, so relative.
	heading      = regexp.MustCompile(`^#+ (.+)`)
	notInAnchor  = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestManualLinks(t *testing.T) {
	anchors, linked := map[string]bool{}, map[string]bool{}
	prose := manual(t, "prose")
	for _, p := range prose {
		if title := heading.FindStringSubmatch(p.text); title != nil {
			anchors[p.file+"#"+strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")] = true
		}
	}
	for _, p := range prose {
		for _, link := range markdownLink.FindAllStringSubmatch(codeSpan.ReplaceAllString(p.text, ""), -1) {
			path, anchor, _ := strings.Cut(link[1], "#")
			target := p.file
			if path != "" {
				target = filepath.Join(filepath.Dir(p.file), path)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !anchors[target+"#"+anchor] {
				t.Errorf("%v: %s leads nowhere", p, link[1])
			}
			linked[p.file+" "+target], linked[p.file+" "+target+"#"+anchor] = true, true
		}
	}
	for _, page := range glob(t, "docs/*.md") {
		if !linked[checkout+"/README.md "+page] {
			t.Errorf("the README does not list %s", page)
		}
		if index := checkout + "/docs/limits.md"; page != index && anchors[page+"#limits"] && !linked[index+" "+page+"#limits"] {
			t.Errorf("limits.md does not link to the limits of %s", page)
		}
	}
}
