package files_test

import (
	"testing"

	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
)

func patchOf(body string) args {
	return args{"patch": "*** Begin Patch\n" + body + "\n*** End Patch\n"}
}

func TestApplyPatchChangesSeveralFiles(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"old.sh": "a\nb\n", "gone": "x", "dos": "\uFEFFone\r\ntwo  \r\nthree"})
	toolstest.Check(b.Env.Root.Chmod("old.sh", 0o755))
	b.Use("apply_patch", patchOf("*** Add File: d/new\n+n\n\n+m\n+\n\n*** Add File: empty\n*** Delete File: gone\n"+
		"*** Update File: old.sh\n*** Move to: bin/new.sh\n@@\n a\n-b\n+c\n\n*** Update File: dos\n@@\n two\n-three\n+3\n+4"))
	b.Holds("d/new", "n\n\nm\n\n")
	b.Holds("empty", "")
	b.Holds("bin/new.sh", "a\nc\n")
	b.Holds("dos", "\uFEFFone\r\ntwo  \r\n3\r\n4")
	b.Fails("read", args{"path": "gone"}, "does not exist")
	b.Fails("read", args{"path": "old.sh"}, "does not exist")
	if mode := toolstest.Must(b.Env.Root.Stat("bin/new.sh")).Mode(); mode != 0o755 {
		t.Errorf("the moved file's mode is %v", mode)
	}
}

func TestAHunkFindsOnePlace(t *testing.T) {
	const before = "def f():\n    x = 1\n\n    return x\ndef g():\n    x = 1\n"
	b := toolstest.New(t, nil)
	for hunk, want := range map[string]string{
		"@@ def g():\n-    x = 1\n+    x = 2":          "def f():\n    x = 1\n\n    return x\ndef g():\n    x = 2\n",
		"-    x = 1\n+    x = 2\n*** End of File":      "def f():\n    x = 1\n\n    return x\ndef g():\n    x = 2\n",
		"@@\n x = 1\n\n-return x\n+if x:\n+  return 0": "def f():\n    x = 1\n\n    if x:\n      return 0\ndef g():\n    x = 1\n",
		"@@\n-        return x\n+        return -x":    "def f():\n    x = 1\n\n    return -x\ndef g():\n    x = 1\n",
		"@@ def g\n+    y = 0\n@@\n+# end":             "def f():\n    x = 1\n\n    return x\ndef g():\n    y = 0\n    x = 1\n# end\n",
	} {
		b.Put("f.py", before)
		b.Use("apply_patch", patchOf("*** Update File: f.py\n"+hunk))
		b.Holds("f.py", want)
	}
}

func TestABadPatchChangesNothing(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"a": "1\n", "twice": "x\nx\n", "env": "KEY=" + toolstest.Token + "\n"})
	toolstest.Check(b.Env.Root.Symlink("a", "link"))
	for second, want := range map[string]string{
		"*** Update File: twice\n-x\n+y":                             "matches 2 places, such as lines 1 and 2",
		"*** Update File: twice\n-z":                                 `does not match the file, from "z"`,
		"*** Add File: twice\n+y":                                    "exists already",
		"*** Update File: twice\n*** Move to: env":                   "cannot move it to env",
		"*** Update File: twice\n*** Move to:":                       "line 6 of the patch",
		"*** Delete File: ../out":                                    "outside",
		"*** Delete File: link":                                      "is a link",
		"*** Delete File: missing":                                   "does not exist",
		"*** Add File: b\ntext":                                      "line 6 of the patch",
		"*** Add File: b\n+1\n*** Add File: b/c\n+2":                 "was undone",
		"*** Update File: env\n-KEY=[redacted:TOKEN]\n+KEY=":         "only stands for a secret",
		"*** Delete File: env\n*** Add File: env\n+[redacted:TOKEN]": "only stands for a secret",
	} {
		b.Fails("apply_patch", patchOf("*** Update File: a\n-1\n+2\n"+second), want)
		b.Holds("a", "1\n")
	}
	b.Fails("read", args{"path": "b"}, "does not exist")
	b.Fails("apply_patch", args{"patch": "--- a\n+++ a"}, "*** Begin Patch")
}
