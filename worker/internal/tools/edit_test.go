package tools_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func change(old, replacement string) args {
	return args{"path": "f", "old_string": old, "new_string": replacement}
}

func TestWrite(t *testing.T) {
	b := newBench(t, nil)
	b.gives("write", args{"path": "a/b/c", "content": "one\ntwo\n"}, "Wrote 8 bytes to a/b/c.")
	check(b.env.Root.Chmod("a/b/c", 0o755))
	result := b.run("write", args{"path": "a/b/c", "content": "one\n2\n"})
	b.holds("a/b/c", "one\n2\n")
	const want = `{"added":1,"created":false,"diff":"--- a/b/c\n+++ a/b/c\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n","path":"a/b/c","removed":1,"truncated":false}`
	if result.DataJSON != want || result.Summary != "a/b/c (+1 -1)" {
		t.Errorf("got %+v", result)
	}
	if mode := must(b.env.Root.Stat("a/b/c")).Mode(); mode != 0o755 {
		t.Errorf("the mode became %v", mode)
	}
	b.fails("write", args{"path": "a", "content": ""}, "is a directory")
}

func TestEditKeepsTheFilesForm(t *testing.T) {
	b := newBench(t, nil)
	for _, c := range [][4]string{
		{"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n"},
		{"a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"},
		{"a\nb\r\nc\n", "b", "x\ny", "a\nx\r\ny\r\nc\n"},
		{"a\r\nb", "b", "b\nc", "a\r\nb\r\nc"},
		{"a\r\nb\r\n", "\nb", "", "a\r\n"},
		{"\uFEFFa\xe9\n", "a", "b", "\uFEFFb\xe9\n"},
		{"\xff\xfea\x00\r\x00\n\x00", "a", "é\n", "\xff\xfe\xe9\x00\r\x00\n\x00\r\x00\n\x00"},
	} {
		b.put("f", c[0])
		b.run("edit", change(c[1], c[2]))
		b.holds("f", c[3])
	}
}

func TestEditIsTheSameWithCRLF(t *testing.T) {
	b := newBench(t, nil)
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[ab\n]{0,12}\n[ab\n]{0,3}`).Draw(t, "text")
		from := rapid.IntRange(0, len(text)-1).Draw(t, "from")
		old := text[from:rapid.IntRange(from+1, len(text)).Draw(t, "to")]
		replacement := rapid.StringMatching(`\n?c\n?`).Draw(t, "new")
		crlf := strings.NewReplacer("\n", "\r\n").Replace
		b.put("f", crlf(text))
		b.run("edit", args{"path": "f", "old_string": old, "new_string": replacement, "replace_all": true})
		if got, want := string(must(b.env.Root.ReadFile("f"))), crlf(strings.ReplaceAll(text, old, replacement)); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestEditErrorsPointAtLines(t *testing.T) {
	const text = "x = 1\n\treturn total\nx = 1\naaa\n"
	b := newBench(t, files{"f": text})
	b.fails("edit", change("x = 1", "y"), "at lines 1, 3")
	b.fails("edit", change("aa", "y"), "more than once, at line 4")
	b.fails("edit", change("  return totals", "y"), "line 2: \treturn total")
	b.fails("edit", change("nothing like it", "y"), "read the file again")
	b.fails("edit", change("total", "total"), "line 2")
	b.fails("edit", change("", "y"), "old_string")
	b.holds("f", text)
}

func TestAMarkerNeverReplacesASecret(t *testing.T) {
	b := newBench(t, files{"f": "A=1\nT=" + token + "\n"})
	const want = "only stands for a secret"
	b.fails("write", args{"path": "f", "content": "A=2\nT=[redacted:TOKEN]\n"}, want)
	b.fails("edit", change("1\nT=[redacted:TOKEN]", "2\nT=[redacted:TOKEN]"), want)
	b.fails("edit", change("A=1", "U=[redacted:TOKEN]"), want)
	b.fails("edit", change("T=?", "x"), "line 2: T=[redacted:TOKEN]")
	b.run("edit", change("A=1", "A=2"))
	b.holds("f", "A=2\nT="+token+"\n")
	for range 2 {
		b.run("write", args{"path": "report", "content": "saw [redacted:TOKEN]"})
	}
}

func TestConcurrentEditsAreAllKept(t *testing.T) {
	b := newBench(t, files{"f": "end"})
	check(b.env.Root.Symlink("f", "link"))
	var group sync.WaitGroup
	for i := range 40 {
		group.Go(func() {
			b.run("edit", args{"path": []string{"f", "link"}[i%2], "old_string": "end", "new_string": fmt.Sprintln(i) + "end"})
		})
	}
	group.Wait()
	if n := strings.Count(string(must(b.env.Root.ReadFile("f"))), "\n"); n != 40 {
		t.Errorf("%d of 40 edits were kept", n)
	}
}
