package casefiles_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
	"github.com/trestle-run/trestle/worker/internal/casefiles"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

func TestCollectKeepsWhatIsSafeAndFits(t *testing.T) {
	root, err := os.OpenRoot(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	given, err := proto.Marshal(&runnerv1.CaseFiles{Files: []*runnerv1.CaseFile{
		{Path: "a/large", Content: make([]byte, evaluation.MaxFileBytes)},
		{Path: "a/run.sh", Content: []byte("true"), Executable: true},
		{Path: "binary", Content: []byte("\xffthe-secret-value")},
		{Path: "node_modules/x"},
		{Path: "text", Content: []byte("a the-secret-value")},
	}})
	if err := errors.Join(err, casefiles.Place(root, given), root.Symlink("text", "link")); err != nil {
		t.Fatal(err)
	}
	if info, err := root.Stat("a/run.sh"); err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("the script cannot be executed: %v", err)
	}
	m := mask.New()
	m.Add("KEY", "the-secret-value")
	var got []string
	for _, f := range casefiles.Collect(root, m).GetFiles() {
		got = append(got, fmt.Sprintf("%s: %.20s%s", f.GetPath(), f.GetContent(), f.GetOmitted()))
	}
	want := "binary: it is not text, and holds a secret|text: a [redacted:KEY]|a/large: the run's files are over the 16 MiB that are kept|a/run.sh: true"
	if strings.Join(got, "|") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
