package tools_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestRead(t *testing.T) {
	b := newBench(t, files{
		"src/a.txt": "one\ntwo\nthree", "empty": "", "crlf": "\uFEFFa\r\nb\r\n", "utf16": "\xff\xfea\x00\n\x00", "latin1": "caf\xe9",
		"many": strings.Repeat("x\n", 2001), "wide": strings.Repeat(strings.Repeat("é", 999)+"\n", 50),
		"long": strings.Repeat("x", 39_995) + token + strings.Repeat("x", 3<<20) + "\nnext",
		"key":  "a\n" + key + "\nz\n", "a.out": "\x7fELF\x02\x00\x00",
	})
	b.gives("read", args{"path": "src/a.txt", "limit": nil}, "one\ntwo\nthree")
	b.gives("read", args{"path": b.env.Cell.Inside().Workspace + "/src//a.txt", "offset": 2, "limit": 1}, "two\n[Lines 2-2 shown. Continue with offset 3.]")
	b.gives("read", args{"path": "empty"}, "[The file is empty.]")
	b.gives("read", args{"path": "crlf"}, "a\nb\n")
	b.gives("read", args{"path": "utf16"}, "a\n")
	b.gives("read", args{"path": "latin1"}, "caf\uFFFD")
	b.ends("read", args{"path": "many"}, "x\n[Lines 1-2000 shown. Continue with offset 2001.]")
	b.ends("read", args{"path": "wide"}, "[Lines 1-40 shown. Continue with offset 41.]")
	b.ends("read", args{"path": "long"}, "x[reda\n[Line 1 is cut at 40000 characters. Any next line is at offset 2.]")
	b.gives("read", args{"path": "long", "offset": 2}, "next")
	b.gives("read", args{"path": "key", "offset": 3}, "\n\nz\n")
	b.fails("read", args{"path": "src/a.txt", "offset": 4}, "has 3 lines")
	b.fails("read", args{"path": "a.out"}, "binary")
	b.fails("read", args{"path": "src"}, "is a directory")
	b.fails("read", args{"path": "src/A.text"}, "did you mean src/a.txt")
	b.fails("read", args{"path": "a.txt"}, "did you mean src/a.txt")
	b.fails("read", args{"path": token}, "[redacted:TOKEN] does not exist")
}

func TestPathsStayInside(t *testing.T) {
	b := newBench(t, files{"app/real/f": "inside", "beside": "beside", "apple/f": "beside"})
	b.env.Cwd = "app"
	outside, workspace := t.TempDir(), b.env.Cell.Inside().Workspace
	check(os.WriteFile(outside+"/f", []byte("outside"), 0o600))
	for link, target := range map[string]string{
		"relative": "real/f", "absolute": workspace + "/app/real/f", "dir": "real", "fresh": "real/new", "loop": "loop",
		"up": "../beside", "out": outside + "/f", "dangling": outside + "/new", "outdir": outside,
	} {
		check(b.env.Root.Symlink(target, "app/"+link))
	}
	for _, name := range []string{"relative", "absolute", "dir/f", "../app/real/f"} {
		b.gives("read", args{"path": name}, "inside")
	}
	b.run("write", args{"path": "fresh", "content": "new"})
	b.holds("app/real/new", "new")
	b.fails("read", args{"path": "loop"}, "symbolic links")
	for _, name := range []string{"up", "out", "dangling", "outdir/f", "../beside", "../apple/f", "../../f", outside + "/f", workspace + "/beside", workspace + "2/f"} {
		const want = "outside the working directory"
		b.fails("read", args{"path": name}, want)
		b.fails("write", args{"path": name, "content": "x"}, want)
		b.fails("edit", args{"path": name, "old_string": "side", "new_string": "x"}, want)
		b.fails("ls", args{"path": name}, want)
		b.fails("grep", args{"path": name, "pattern": "."}, want)
		b.fails("glob", args{"pattern": name + "/*"}, want)
		b.fails("bash", args{"cwd": name, "command": "true"}, want)
	}
	b.gives("grep", args{"pattern": "side"}, "real/f:1:inside")
	if entries := must(os.ReadDir(outside)); len(entries) != 1 {
		t.Errorf("a file was made outside: %v", entries)
	}
}

func TestAPipeNeverBlocks(t *testing.T) {
	b := newBench(t, nil)
	check(syscall.Mkfifo(b.env.Root.Name()+"/pipe", 0o600))
	b.fails("read", args{"path": "pipe"}, "not a regular file")
	b.fails("write", args{"path": "pipe", "content": "x"}, "not a regular file")
	b.fails("write", args{"path": "pipe/f", "content": "x"}, "a directory should be")
	b.fails("edit", args{"path": "pipe", "old_string": "a", "new_string": "b"}, "not a regular file")
	b.fails("grep", args{"path": "pipe", "pattern": "a"}, "not a regular file")
	b.fails("glob", args{"pattern": "pipe/*"}, "a directory should be")
	b.gives("grep", args{"pattern": "a"}, "No matches.")
	b.gives("ls", args{}, "pipe (not a regular file)")
	b.env.Cwd = "pipe"
	b.fails("ls", args{}, "is gone")
}

func TestListAndSearch(t *testing.T) {
	b := newBench(t, files{
		"b.ts": "foo\r\nbar foo\r\n", "src/a.ts": "Foo\n", "src/deep/c.js": "foo", "node_modules/m/i.ts": "foo", "bin": "foo\x00",
		"src/key": key + "\nafter", "src/min": strings.Repeat("é", 5000) + "needle" + strings.Repeat("x", 288) + token + strings.Repeat("x", 999),
	})
	b.gives("ls", args{}, "b.ts (14 bytes)\nbin (4 bytes)\nnode_modules/\nsrc/")
	b.gives("ls", args{"path": []string{"src/deep", "srx"}}, "src/deep:\nc.js (3 bytes)\n\n[Error: srx does not exist; did you mean src?]")
	b.gives("glob", args{"pattern": "**/*.ts"}, "b.ts\nsrc/a.ts")
	b.gives("glob", args{"pattern": "./*.t?"}, "b.ts")
	b.gives("glob", args{"pattern": "src/*/*.{js,ts}"}, "src/deep/c.js")
	b.gives("glob", args{"pattern": "**/node_modules/**/*.ts"}, "node_modules/m/i.ts")
	b.gives("glob", args{"pattern": "*.go"}, "No files match.")
	b.fails("glob", args{"pattern": "[a"}, "not a valid pattern")
	b.gives("grep", args{"pattern": "foo$"}, "b.ts:1:foo\nb.ts:2:bar foo\nsrc/deep/c.js:1:foo")
	b.gives("grep", args{"pattern": "(?i)foo", "path": []string{"b.ts", ".", "node_modules"}, "output_mode": "count"}, "b.ts:2\nsrc/a.ts:1\nsrc/deep/c.js:1\nnode_modules/m/i.ts:1")
	b.gives("grep", args{"pattern": "foo", "output_mode": "files_with_matches"}, "b.ts\nsrc/deep/c.js")
	b.gives("grep", args{"pattern": "z[q]2|after"}, "src/key:4:after")
	b.ends("grep", args{"pattern": "needle"}, "x[redac…")
	b.fails("grep", args{"pattern": "(?=a)"}, "RE2")

	for i := range 1001 {
		b.put(fmt.Sprintf("many/%04d", i), "x")
	}
	b.ends("ls", args{"path": "many"}, "0999 (1 byte)\n[1 more not shown. Use glob to narrow down.]")
	b.ends("glob", args{"pattern": "many/*"}, "0499\n[Stopped at 500 paths. Narrow the pattern.]")
	b.ends("grep", args{"pattern": "x", "path": "many"}, "0099:1:x\n[Stopped at 100 rows. Narrow the pattern or the path.]")
	b.ends("grep", args{"pattern": "x", "path": "many", "output_mode": "count"}, "0499:1\n[Stopped at 500 rows. Narrow the pattern or the path.]")
}
