package secretstore_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/services/auth/internal/secretstore"
)

func openFile(t *testing.T, dir, key string) secretstore.Store {
	t.Helper()
	store, err := secretstore.OpenFile(t.Context(), dir, key)
	must(t, err)
	return store
}

func TestFile(t *testing.T) {
	dir := t.TempDir()
	testStore(t, func() secretstore.Store { return openFile(t, dir, "") })
}

func TestFileIsPrivate(t *testing.T) {
	dir := t.TempDir()
	must(t, openFile(t, dir, "").Put(t.Context(), "its-name", "hunter2"))
	for _, name := range []string{"secrets.enc", "secrets.key"} {
		info, err := os.Stat(filepath.Join(dir, name))
		if must(t, err); info.Mode().Perm() != 0o600 {
			t.Errorf("%s has the mode %v", name, info.Mode())
		}
	}
	raw, err := os.ReadFile(filepath.Join(dir, "secrets.enc"))
	must(t, err)
	var envelope struct{ Sealed []byte }
	must(t, json.Unmarshal(raw, &envelope))
	if all := append(raw, envelope.Sealed...); bytes.Contains(all, []byte("hunter2")) || bytes.Contains(all, []byte("its-name")) {
		t.Errorf("the file is readable: %q", all)
	}
}

func TestFileKeyAsPeopleSaveIt(t *testing.T) {
	dir, key := t.TempDir(), strings.Repeat("ab", 32)
	must(t, openFile(t, dir, key).Put(t.Context(), "a", "b"))
	must(t, os.WriteFile(filepath.Join(dir, "secrets.key"), []byte(strings.ToUpper(key)+"\r\n"), 0o600))
	wantValue(t, openFile(t, dir, ""), "a", "b")
}

func TestFileThatCannotBeOpened(t *testing.T) {
	key := strings.Repeat("ab", 32)
	for want, c := range map[string]struct{ key, content string }{
		"does not open with this key": {key: strings.Repeat("cd", 32)},
		"not 64 hex digits":           {key: "hunter2"},
		"is not 64 hex digits":        {key: "\uFEFF" + key},
		"has no key":                  {},
		"is damaged":                  {key, `{"format":1,"sea`},
		"upgrade Trestle":             {key, `{"format":2}`},
	} {
		dir := t.TempDir()
		must(t, openFile(t, dir, key).Put(t.Context(), "a", "b"))
		if c.content != "" {
			must(t, os.WriteFile(filepath.Join(dir, "secrets.enc"), []byte(c.content), 0o600))
		}
		if _, err := secretstore.OpenFile(t.Context(), dir, c.key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("OpenFile() = %v, want %q", err, want)
		}
	}
}
