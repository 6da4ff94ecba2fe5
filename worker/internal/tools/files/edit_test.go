package files_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
)

func change(old, replacement string) args {
	return args{"path": "f", "old_string": old, "new_string": replacement}
}

func TestWrite(t *testing.T) {
	b := toolstest.New(t, nil)
	b.Gives("write", args{"path": "a/b/c", "content": "one\ntwo\n"}, "Wrote 8 bytes to a/b/c.")
	toolstest.Check(b.Env.Root.Chmod("a/b/c", 0o755))
	result := b.Use("write", args{"path": "a/b/c", "content": "one\n2\n"})
	b.Holds("a/b/c", "one\n2\n")
	const want = `{"added":1,"created":false,"diff":"--- a/b/c\n+++ a/b/c\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n","path":"a/b/c","removed":1,"truncated":false}`
	if result.DataJSON != want || result.Summary != "a/b/c (+1 -1)" {
		t.Errorf("got %+v", result)
	}
	if mode := toolstest.Must(b.Env.Root.Stat("a/b/c")).Mode(); mode != 0o755 {
		t.Errorf("the mode became %v", mode)
	}
	b.Fails("write", args{"path": "a", "content": ""}, "is a directory")
}

func TestEditKeepsTheFilesForm(t *testing.T) {
	b := toolstest.New(t, nil)
	for _, c := range [][4]string{
		{"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"},
		{"a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"},
		{"a\nb\r\nc\n", "b", "x\ny", "a\nx\r\ny\r\nc\n"},
		{"a\r\nb", "b", "b\nc", "a\r\nb\r\nc"},
		{"a\r\nb\r\n", "\nb", "", "a\r\n"},
		{"\uFEFFa\xe9\n", "a", "b", "\uFEFFb\xe9\n"},
		{"\xff\xfea\x00\r\x00\n\x00", "a", "é\n", "\xff\xfe\xe9\x00\r\x00\n\x00\r\x00\n\x00"},
	} {
		b.Put("f", c[0])
		b.Use("edit", change(c[1], c[2]))
		b.Holds("f", c[3])
	}
}

func TestEditIsTheSameWithCRLF(t *testing.T) {
	b := toolstest.New(t, nil)
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[ab\n]{0,12}\n[ab\n]{0,3}`).Draw(t, "text")
		from := rapid.IntRange(0, len(text)-1).Draw(t, "from")
		old := text[from:rapid.IntRange(from+1, len(text)).Draw(t, "to")]
		replacement := rapid.StringMatching(`\n?c\n?`).Draw(t, "new")
		crlf := strings.NewReplacer("\n", "\r\n").Replace
		b.Put("f", crlf(text))
		b.Use("edit", args{"path": "f", "old_string": old, "new_string": replacement, "replace_all": true})
		if got, want := string(toolstest.Must(b.Env.Root.ReadFile("f"))), crlf(strings.ReplaceAll(text, old, replacement)); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestEditErrorsPointAtLines(t *testing.T) {
	const text = "x = 1\n\treturn total\nx = 1\naaa\n"
	b := toolstest.New(t, toolstest.Files{"f": text})
	b.Fails("edit", change("x = 1", "y"), "at lines 1, 3")
	b.Fails("edit", change("aa", "y"), "more than once, at line 4")
	b.Fails("edit", change("  return totals", "y"), "line 2: \treturn total")
	b.Fails("edit", change("nothing like it", "y"), "read the file again")
	b.Fails("edit", change("total", "total"), "line 2")
	b.Fails("edit", change("", "y"), "old_string")
	b.Holds("f", text)
}

func TestAMarkerNeverReplacesASecret(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"f": "A=1\nT=" + toolstest.Token + "\n"})
	const want = "only stands for a secret"
	b.Fails("write", args{"path": "f", "content": "A=2\nT=[redacted:TOKEN]\n"}, want)
	b.Fails("edit", change("1\nT=[redacted:TOKEN]", "2\nT=[redacted:TOKEN]"), want)
	b.Fails("edit", change("A=1", "U=[redacted:TOKEN]"), want)
	b.Fails("edit", change("T=?", "x"), "line 2: T=[redacted:TOKEN]")
	b.Use("edit", change("A=1", "A=2"))
	b.Holds("f", "A=2\nT="+toolstest.Token+"\n")
	for range 2 {
		b.Use("write", args{"path": "report", "content": "saw [redacted:TOKEN]"})
	}
}

func TestConcurrentEditsAreAllKept(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"f": "end"})
	toolstest.Check(b.Env.Root.Symlink("f", "link"))
	var group sync.WaitGroup
	for i := range 40 {
		group.Go(func() {
			b.Use("edit", args{"path": []string{"f", "link"}[i%2], "old_string": "end", "new_string": fmt.Sprintln(i) + "end"})
		})
	}
	group.Wait()
	if n := strings.Count(string(toolstest.Must(b.Env.Root.ReadFile("f"))), "\n"); n != 40 {
		t.Errorf("%d of 40 edits were kept", n)
	}
}

func TestUTF8StaysOutOfOtherEncodings(t *testing.T) {
	const latin1 = "caf\xe9\ntea\n"
	b := toolstest.New(t, toolstest.Files{"menu": latin1, "wide": "\xff\xfea\x00", "blob": "\xe9\x00"})
	b.Fails("edit", args{"path": "menu", "old_string": "tea", "new_string": "thé"}, "not UTF-8")
	b.Fails("write", args{"path": "menu", "content": "caf\uFFFD\n"}, "not UTF-8")
	b.Fails("apply_patch", args{"patch": "*** Begin Patch\n*** Update File: menu\n@@\n-tea\n+thé\n*** End Patch"}, "not UTF-8")
	b.Holds("menu", latin1)
	for name, want := range map[string]string{"wide": "\xff\xfe\xe9\x00", "blob": "é"} {
		b.Use("write", args{"path": name, "content": "é"})
		b.Holds(name, want)
	}
}
