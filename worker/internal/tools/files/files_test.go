package files_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
)

func TestRead(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{
		"src/a.txt": "one\ntwo\nthree", "empty": "", "crlf": "\uFEFFa\r\nb\r\n", "utf16": "\xff\xfea\x00\n\x00", "latin1": "caf\xe9",
		"many": strings.Repeat("x\n", 2001), "wide": strings.Repeat(strings.Repeat("é", 999)+"\n", 50),
		"long": strings.Repeat("x", 39_995) + toolstest.Token + strings.Repeat("x", 3<<20) + "\nnext",
		"key":  "a\n" + toolstest.Key + "\nz\n", "a.out": "\x7fELF\x02\x00\x00",
	})
	b.Gives("read", args{"path": "src/a.txt", "limit": nil}, "one\ntwo\nthree")
	b.Gives("read", args{"path": b.Env.Cell.Inside().Workspace + "/src//a.txt", "offset": 2, "limit": 1}, "two\n[Lines 2-2 shown. Continue with offset 3.]")
	b.Gives("read", args{"path": "empty"}, "[The file is empty.]")
	b.Gives("read", args{"path": "crlf"}, "a\nb\n")
	b.Gives("read", args{"path": "utf16"}, "a\n")
	b.Gives("read", args{"path": "latin1"}, "caf\uFFFD")
	b.Ends("read", args{"path": "many"}, "x\n[Lines 1-2000 shown. Continue with offset 2001.]")
	b.Ends("read", args{"path": "wide"}, "[Lines 1-40 shown. Continue with offset 41.]")
	b.Ends("read", args{"path": "long"}, "x[reda\n[Line 1 is cut at 40000 characters. Any next line is at offset 2.]")
	b.Gives("read", args{"path": "long", "offset": 2}, "next")
	b.Gives("read", args{"path": "key", "offset": 3}, "\n\nz\n")
	b.Fails("read", args{"path": "src/a.txt", "offset": 4}, "has 3 lines")
	b.Fails("read", args{"path": "a.out"}, "binary")
	b.Fails("read", args{"path": "src"}, "is a directory")
	b.Fails("read", args{"path": "src/A.text"}, "did you mean src/a.txt")
	b.Fails("read", args{"path": "a.txt"}, "did you mean src/a.txt")
	b.Fails("read", args{"path": toolstest.Token}, "[redacted:TOKEN] does not exist")
}

func TestPathsStayInside(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"app/real/f": "inside", "beside": "beside", "apple/f": "beside"})
	b.Env.Cwd = "app"
	outside, workspace := t.TempDir(), b.Env.Cell.Inside().Workspace
	toolstest.Check(os.WriteFile(outside+"/f", []byte("outside"), 0o600))
	for link, target := range map[string]string{
		"relative": "real/f", "absolute": workspace + "/app/real/f", "dir": "real", "fresh": "real/new", "loop": "loop",
		"up": "../beside", "out": outside + "/f", "dangling": outside + "/new", "outdir": outside,
	} {
		toolstest.Check(b.Env.Root.Symlink(target, "app/"+link))
	}
	for _, name := range []string{"relative", "absolute", "dir/f", "../app/real/f"} {
		b.Gives("read", args{"path": name}, "inside")
	}
	b.Use("write", args{"path": "fresh", "content": "new"})
	b.Holds("app/real/new", "new")
	b.Fails("read", args{"path": "loop"}, "symbolic links")
	for _, name := range []string{"up", "out", "dangling", "outdir/f", "../beside", "../apple/f", "../../f", outside + "/f", workspace + "/beside", workspace + "2/f"} {
		const want = "outside the working directory"
		b.Fails("read", args{"path": name}, want)
		b.Fails("write", args{"path": name, "content": "x"}, want)
		b.Fails("edit", args{"path": name, "old_string": "side", "new_string": "x"}, want)
		b.Fails("ls", args{"path": name}, want)
		b.Fails("grep", args{"path": name, "pattern": "."}, want)
		b.Fails("glob", args{"pattern": name + "/*"}, want)
		b.Fails("bash", args{"cwd": name, "command": "true"}, want)
	}
	b.Gives("grep", args{"pattern": "side"}, "real/f:1:inside")
	if entries := toolstest.Must(os.ReadDir(outside)); len(entries) != 1 {
		t.Errorf("a file was made outside: %v", entries)
	}
}

func TestAPipeNeverBlocks(t *testing.T) {
	b := toolstest.New(t, nil)
	toolstest.Check(syscall.Mkfifo(b.Env.Root.Name()+"/pipe", 0o600))
	b.Fails("read", args{"path": "pipe"}, "not a regular file")
	b.Fails("write", args{"path": "pipe", "content": "x"}, "not a regular file")
	b.Fails("write", args{"path": "pipe/f", "content": "x"}, "a directory should be")
	b.Fails("edit", args{"path": "pipe", "old_string": "a", "new_string": "b"}, "not a regular file")
	b.Fails("grep", args{"path": "pipe", "pattern": "a"}, "not a regular file")
	b.Fails("glob", args{"pattern": "pipe/*"}, "a directory should be")
	b.Gives("grep", args{"pattern": "a"}, "No matches.")
	b.Gives("ls", args{}, "pipe (not a regular file)")
	b.Env.Cwd = "pipe"
	b.Fails("ls", args{}, "is gone")
}

func TestListAndSearch(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{
		"b.ts": "foo\r\nbar foo\r\n", "src/a.ts": "Foo\n", "src/deep/c.js": "foo", "node_modules/m/i.ts": "foo", "bin": "foo\x00",
		"src/key": toolstest.Key + "\nafter", "src/min": strings.Repeat("é", 5000) + "needle" + strings.Repeat("x", 288) + toolstest.Token + strings.Repeat("x", 999),
	})
	b.Gives("ls", args{}, "b.ts (14 bytes)\nbin (4 bytes)\nnode_modules/\nsrc/")
	b.Gives("ls", args{"path": []string{"src/deep", "srx"}}, "src/deep:\nc.js (3 bytes)\n\n[Error: srx does not exist; did you mean src?]")
	b.Gives("glob", args{"pattern": "**/*.ts"}, "b.ts\nsrc/a.ts")
	b.Gives("glob", args{"pattern": "./*.t?"}, "b.ts")
	b.Gives("glob", args{"pattern": "src/*/*.{js,ts}"}, "src/deep/c.js")
	b.Gives("glob", args{"pattern": "**/node_modules/**/*.ts"}, "node_modules/m/i.ts")
	b.Gives("glob", args{"pattern": "*.go"}, "No files match.")
	b.Fails("glob", args{"pattern": "[a"}, "not a valid pattern")
	b.Gives("grep", args{"pattern": "foo$"}, "b.ts:1:foo\nb.ts:2:bar foo\nsrc/deep/c.js:1:foo")
	b.Gives("grep", args{"pattern": "(?i)foo", "path": []string{"b.ts", ".", "node_modules"}, "output_mode": "count"}, "b.ts:2\nsrc/a.ts:1\nsrc/deep/c.js:1\nnode_modules/m/i.ts:1")
	b.Gives("grep", args{"pattern": "foo", "output_mode": "files_with_matches"}, "b.ts\nsrc/deep/c.js")
	b.Gives("grep", args{"pattern": "z[q]2|after"}, "src/key:4:after")
	b.Ends("grep", args{"pattern": "needle"}, "x[redac…")
	b.Fails("grep", args{"pattern": "(?=a)"}, "RE2")

	for i := range 1001 {
		b.Put(fmt.Sprintf("many/%04d", i), "x")
	}
	b.Ends("ls", args{"path": "many"}, "0999 (1 byte)\n[1 more not shown. Use glob to narrow down.]")
	b.Ends("glob", args{"pattern": "many/*"}, "0499\n[Stopped at 500 paths. Narrow the pattern.]")
	b.Ends("grep", args{"pattern": "x", "path": "many"}, "0099:1:x\n[Stopped at 100 rows. Narrow the pattern or the path.]")
	b.Ends("grep", args{"pattern": "x", "path": "many", "output_mode": "count"}, "0499:1\n[Stopped at 500 rows. Narrow the pattern or the path.]")
}

func TestCheckCwd(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"app/f": ""})
	toolstest.Check(b.Env.Root.Symlink("app", "link"))
	for cwd, want := range map[string]string{"": ".", "/workspace": ".", "./app/": "app", "/workspace/app": "app", "link": "app"} {
		if got, err := files.CheckCwd(b.Env.Root, "/workspace", cwd); got != want || err != nil {
			t.Errorf("CheckCwd(%q) = %q, %v", cwd, got, err)
		}
	}
	for _, cwd := range []string{"missing", "app/f", "..", "/app"} {
		_, err := files.CheckCwd(b.Env.Root, "/workspace", cwd)
		toolstest.WantFault(t, err, fault.Validation, cwd)
	}
}

func TestTopLevel(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"a/f": "", "b\nc": ""})
	for i := range 40 {
		b.Put(fmt.Sprint("f", i), "")
	}
	if got := files.TopLevel(b.Env); len(got) != 30 || strings.Join(got[:3], " ") != `a/ "b\nc" f0` {
		t.Errorf("got %q", got)
	}
}
