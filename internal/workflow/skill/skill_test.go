package skill_test

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/skill"
)

// files builds a package from pairs of path and text.
func files(pairs ...string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for pair := range slices.Chunk(pairs, 2) {
		fsys[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
	}
	return fsys
}

func refused(t *testing.T, err error, want ...string) {
	t.Helper()
	f, _ := errors.AsType[*fault.Error](err)
	for _, text := range want {
		if f == nil || f.Code != fault.Validation || !strings.Contains(f.Error(), text) {
			t.Errorf("got %v, want VALIDATION with %q", err, text)
		}
	}
}

var frontMatters = [][3]string{
	{"name: Tides\ndescription: Réad tables.\nother: [1", "Tides", "Réad tables."},
	{"description: Use when: the tide turns", "tide", "Use when: the tide turns"},
	{"description: Use when: it turns\n  or not\nname: 'a: b' # note", "a: b", "Use when: it turns or not"},
	{"description:\n  Use when: it turns", "tide", "Use when: it turns"},
	{"description: >-\n  One\n  two: three\nname: 007", "007", "One two: three"},
	{"bad: a: b\ndescription: |\n  One\n\n  two", "tide", "One two"},
	{"description: 1.50\nmetadata:\n  name: inner", "tide", "1.50"},
	{`description: "Say \"hi\" #1" # note`, "tide", `Say "hi" #1`},
	{"description: Triage the #bugs channel", "tide", "Triage the #bugs channel"},
	{"description: [WIP] Tides", "tide", "[WIP] Tides"},
	{"Name: Tides\nDescription:Tables", "Tides", "Tables"},
	{"  name: Tides\n  description: Indented", "Tides", "Indented"},
	{"name:\ndescription:", "tide", "First prose."},
	{"description: " + strings.Repeat("é", 1100), "tide", strings.Repeat("é", 1023) + "…"},
}

func TestFrontMatterAsEditorsSaveIt(t *testing.T) {
	const body = "# Title\n\n```\ncode\n```\nFirst prose.\n\n---\nMore.\n"
	for _, c := range frontMatters {
		text := "---\n" + c[0] + "\n---\n\n" + body
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
		for _, saved := range []string{text, crlf, utf16, "\uFEFF" + text, "\uFEFF\uFEFF" + text, "\n" + strings.Replace(text, "---\n", "--- \t\n", 2)} {
			fsys := files("skills/tide/SKILL.md", saved)
			s, err := skill.Load(fsys, "tide")
			gotBody, _, _ := s.Body(fsys)
			if want := (skill.Skill{Folder: "tide", Name: c[1], Description: c[2]}); s != want || gotBody != body {
				t.Errorf("%q: got %+v, %q, %v; want %+v", saved, s, gotBody, err, want)
				break
			}
		}
	}
}

func TestFrontMatterOutOfPlaceIsNotTakenForProse(t *testing.T) {
	for _, top := range []string{"—", "----", "<!-- A\nlicence -->\n---", "```markdown\n---"} {
		_, err := skill.Load(files("skills/a/SKILL.md", top+"\nname: a\ndescription: Tides.\n---\nBody"), "a")
		refused(t, err, `make the first line "---"`)
	}
	if s, err := skill.Load(files("skills/a/SKILL.md", "Write this:\n```\n---\nname: b\n---\n```"), "a"); s.Description != "Write this:" {
		t.Errorf("a skill that quotes front matter gave %+v, %v", s, err)
	}
}

func TestLoadByFolderThenName(t *testing.T) {
	fsys := files(
		"skills/a/SKILL.md", "---\nname: b\n---\nA", "skills/b/skill.md", "B",
		"skills/c/SKILL.md", "---\nname: Sea Charts\n---\nC",
		"skills/d/SKILL.md", "---\nname: twin\n---\nD", "skills/e/SKILL.md", "---\nname: twin\n---\nE",
	)
	for name, folder := range map[string]string{"a": "a", "b": "b", "Sea Charts": "c"} {
		if s, err := skill.Load(fsys, name); s.Folder != folder {
			t.Errorf("Load(%q) = %v, %v; want the folder %s", name, s, err, folder)
		}
	}
	for name, want := range map[string]string{
		"twin": "d, e are all named",
		"x":    `no skill "x" (the package has a, b, c, d, e); correct the name, or add skills/x/SKILL.md`,
		"../a": "not by a path",
	} {
		_, err := skill.Load(fsys, name)
		refused(t, err, want)
	}
	_, err := skill.Load(files(), "x")
	refused(t, err, "has no skills")
}

func TestListNamesEveryBrokenSkill(t *testing.T) {
	fsys := files("skills/ok/SKILL.md", "Fine.", "skills/README.md", "About.", "skills/.git/SKILL.md", "", "skills/assets/a.txt", "")
	if got, err := skill.List(fsys); err != nil || !slices.Equal(got, []skill.Skill{{Folder: "ok", Name: "ok", Description: "Fine."}}) {
		t.Errorf("List = %v, %v", got, err)
	}
	_, err := skill.List(files(
		"skills/flat.md", "x", "skills/open/SKILL.md", "---\nname: a\n", "skills/empty/SKILL.md", "\n", "skills/a b/SKILL.md", "x",
		"skills/twice/SKILL.md", "---\nname: a\nname: b\n---", "skills/list/SKILL.md", "---\ndescription:\n  - a\n---", "skills/latin/SKILL.md", "caf\xe9",
	))
	refused(t, err, "move it to skills/flat/SKILL.md", "open/SKILL.md: the front matter is not closed", "empty/SKILL.md: is empty",
		`"a b" cannot name`, `twice/SKILL.md: the front matter sets "name" twice`, `list/SKILL.md: "description"`, "latin/SKILL.md: is binary")
}

func TestFilesStayInTheFolder(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	fsys := files("skills/a/SKILL.md", long, "skills/a/ref/long.txt", long, "skills/a/logo.png", "\x89PNG\x00", "skills/a/.env", "x",
		"skills/a/huge.txt", strings.Repeat("x", skill.MaxFileBytes+1), "skills/b/SKILL.md", "B")
	s := skill.Skill{Folder: "a", Name: "a"}
	if body, names, err := s.Body(fsys); body != long || !slices.Equal(names, []string{"huge.txt", "logo.png", "ref/long.txt"}) {
		t.Errorf("Body = %d bytes, %v, %v", len(body), names, err)
	}
	if text, err := s.File(fsys, "./ref/long.txt", "/pkg"); text != long {
		t.Errorf("File = %d bytes, %v", len(text), err)
	}
	for name, want := range map[string]string{
		"logo.png": "binary", "huge.txt": "8 MiB", "../b/SKILL.md": "has no file", "/SKILL.md": "has no file", ".env": "has no file", "ref": "ref/long.txt",
		"/pkg/skills/b/SKILL.md": "has no file",
	} {
		_, err := s.File(fsys, name, "/pkg")
		refused(t, err, want)
	}
}

func TestADescriptionHas1024Characters(t *testing.T) {
	whole := strings.Repeat("潮", 1024)
	for given, want := range map[string]string{whole: whole, whole + "x": strings.Repeat("潮", 1023) + "…"} {
		s, err := skill.Load(files("skills/a/SKILL.md", "---\ndescription: "+given+"\n---\nBody"), "a")
		if s.Description != want {
			t.Errorf("%d bytes became %d, %v", len(given), len(s.Description), err)
		}
	}
}

func TestAPluginsSkillsReachItsFilesAndNoOthers(t *testing.T) {
	fsys := files("v/kit/skills/a/SKILL.md", "Tides.", "v/kit/skills/a/x.py", "", "v/kit/commands/log.md", "Log it.",
		"v/kit/shared.md", "Shared.", "v/kit/.mcp.json", "{}", "v/kit2/a.md", "", "index.ts", "")
	for ref, want := range map[string][]string{
		"kit:a=v/kit//skills/a/":         {"Tides.", "v/kit/skills/a", "x.py"},
		"kit:log=v/kit//commands/log.md": {"Log it.", "v/kit/commands"},
	} {
		s, err := skill.Load(fsys, ref)
		_, names, _ := s.Body(fsys)
		if got := append([]string{s.Description, s.Directory()}, names...); !slices.Equal(got, want) {
			t.Errorf("%s gave %q, %v", ref, got, err)
		}
		if text, err := s.File(fsys, "/pkg/v/kit/shared.md", "/pkg"); text != "Shared." {
			t.Errorf("%s read %q, %v", ref, text, err)
		}
		for _, name := range []string{"/pkg/index.ts", "/pkg/v/kit2/a.md", "/pkg/v/kit/.mcp.json", "../../../../index.ts"} {
			_, err := s.File(fsys, name, "/pkg")
			refused(t, err, "has no file")
		}
	}
	for ref, want := range map[string]string{"kit:b=v/kit//skills/b/": "cannot be read", "kit:a=v/kit//../kit2/a.md": "there is no skill"} {
		_, err := skill.Load(fsys, ref)
		refused(t, err, want)
	}
}

func FuzzLoad(f *testing.F) {
	for _, c := range frontMatters {
		f.Add("---\n" + c[0] + "\n---\nBody")
	}
	f.Fuzz(func(t *testing.T, text string) {
		fsys := files("skills/a/SKILL.md", text)
		s, err := skill.Load(fsys, "a")
		if err != nil {
			refused(t, err, "skills/a/SKILL.md: ")
			return
		}
		if line := s.Name + s.Description; s.Name == "" || utf8.RuneCountInString(s.Description) > skill.MaxDescriptionChars || !utf8.ValidString(line) || strings.Contains(line, "\n") {
			t.Fatalf("got %+v", s)
		}
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\uFEFF") {
			return
		}
		if body, _, err := s.Body(fsys); err != nil || !strings.HasSuffix(text, body) {
			t.Fatalf("the body is %q, %v", body, err)
		}
		if saved, err := skill.Load(files("skills/a/SKILL.md", "\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n")), "a"); saved != s {
			t.Fatalf("as Windows saves it: %+v, %v; want %+v", saved, err, s)
		}
	})
}

// Front matter that a YAML library wrote means what it was given.
func FuzzFrontMatter(f *testing.F) {
	f.Add("Tides", "Use when: it turns #1\n\n  name: or not", "other")
	f.Add("007", "[WIP] 'a' \"b\"", "a\ndescription: b\n---")
	f.Fuzz(func(t *testing.T, name, description, other string) {
		oneLine := func(text string) string { return strings.Join(strings.Fields(text), " ") }
		want := skill.Skill{Folder: "a", Name: oneLine(name), Description: oneLine(description)}
		fields, read := map[string]string{"name": name, "description": description, "license": other}, map[string]string{}
		front, err := yaml.Marshal(fields)
		if err != nil || yaml.Unmarshal(front, read) != nil || !maps.Equal(read, fields) || bytes.Contains(front, []byte("!!binary")) ||
			want.Name == "" || want.Description == "" || len(front) > skill.MaxDescriptionChars {
			return
		}
		if got, err := skill.Load(files("skills/a/SKILL.md", "---\n"+string(front)+"---\nBody"), "a"); got != want {
			t.Fatalf("%q gave %+v, %v; want %+v", front, got, err, want)
		}
	})
}
