package dotenv

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func packageWith(t *testing.T, text string) string {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, File), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestReadsAFileAsUsersSaveIt(t *testing.T) {
	t.Setenv("FROM_SHELL", "the shell's")
	const text = `PLAIN=one two
# A comment, with a " in it.

export EXPORTED = spaced  # one # two
HASH=a#b
SINGLE='a "b" \n # c'
DOUBLE="a \"b\"\nc" # comment
KEY="-----BEGIN-----
abc
-----END-----"
DOLLARS=pa$word$$${FROM_SHELL}$(id)${
QUOTED_DOLLARS="$FROM_SHELL ${PLAIN}"
WINDOWS=C:\new\dir
UNICODE=pässwörd✓
EMPTY=
COMMENTED= # fill this in
FROM_SHELL
TWICE=1
TWICE=2
` + "TAB=abc\t# c\nTICKS=`a 'b' \"c\" # d` # e"
	want := map[string]string{
		"PLAIN": "one two", "EXPORTED": "spaced", "HASH": "a#b", "SINGLE": `a "b" \n # c`, "DOUBLE": "a \"b\"\nc",
		"KEY": "-----BEGIN-----\nabc\n-----END-----", "DOLLARS": "pa$word$$${FROM_SHELL}$(id)${", "QUOTED_DOLLARS": "$FROM_SHELL ${PLAIN}",
		"WINDOWS": `C:\new\dir`, "UNICODE": "pässwörd✓", "TWICE": "2", "TAB": "abc", "TICKS": `a 'b' "c" # d`,
	}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, saved := range map[string]string{"clean": text, "CRLF": crlf, "BOM": "\ufeff" + crlf + "\r\n", "UTF-16": utf16} {
		if got, err := Read(packageWith(t, saved)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestRefusesAFileWithoutQuotingIt(t *testing.T) {
	outside, linked, piped := packageWith(t, "A=hunter2"), t.TempDir(), t.TempDir()
	if err := os.Symlink(filepath.Join(outside, File), filepath.Join(linked, File)); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mkfifo(filepath.Join(piped, File), 0o600); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string]string{
		packageWith(t, "A=1\nhunter2!\n"):                  "line 2 is not",
		packageWith(t, `A="hunter2`):                       "line 1 has a quote that is not closed",
		packageWith(t, "A='1\n2'\nB=`hunter2\nC=3\n"):      "line 3 has a quote",
		packageWith(t, "A=-----BEGIN KEY-----\nhunter2\n"): "line 1 has a part of a value",
		packageWith(t, "A=abcd\nhunter2==\n"):              "line 2 has a part of a value",
		packageWith(t, "A=hunter2\x00"):                    "not text",
		packageWith(t, strings.Repeat("A=hunter2\n", 2e5)): "1 MiB",
		linked: "leads out of the package",
		piped:  "not a plain file",
	} {
		if got, err := Read(dir); got != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %q and %v, want an error with %q", got, err, want)
		}
	}
}

func TestALoanReachesOnlyItsOwnRuns(t *testing.T) {
	loans := Loans{t.TempDir()}
	for _, loan := range []Loan{
		{Dir: packageWith(t, "A=watch"), Digests: []string{"old", "same"}},
		{Dir: packageWith(t, "A=run"), Digests: []string{"same"}, Start: Start{Request: "run"}},
		{Dir: packageWith(t, "A=repeat"), Digests: []string{"same"}, Start: Start{Request: "run"}},
		{Dir: t.TempDir(), Digests: []string{"same"}, Start: Start{Request: "no file"}},
		{Dir: packageWith(t, "A=chat"), Workflow: "flow", Start: Start{Session: "chat"}},
		{Dir: packageWith(t, "A=eval"), Digests: []string{"same"}, Start: Start{Evaluation: "eval"}},
	} {
		end, err := loans.Lend(loan)
		if err != nil {
			t.Fatal(err)
		}
		defer end()
	}
	for _, c := range []struct {
		digest string
		start  *runnerv1.RunStart
		want   string
	}{
		{"same", nil, "watch"},
		{"old", &runnerv1.RunStart{RequestId: "a trigger's"}, "watch"},
		{"other", nil, ""},
		{"same", &runnerv1.RunStart{RequestId: "run"}, "run"},
		{"other", &runnerv1.RunStart{RequestId: "run"}, ""},
		{"same", &runnerv1.RunStart{RequestId: "no file"}, ""},
		{"same", &runnerv1.RunStart{RequestId: DirRequest + "killed"}, ""},
		{"same", &runnerv1.RunStart{RequestId: "run", Child: true}, "run"},
		{"old", &runnerv1.RunStart{RequestId: "run", Child: true}, "watch"},
		{"other", &runnerv1.RunStart{RequestId: "run", Child: true}, "the model of run"},
		{"other", &runnerv1.RunStart{RequestId: "a turn's", SessionId: "chat"}, "chat"},
		{"judge", &runnerv1.RunStart{RequestId: "a case's", EvaluationId: "eval"}, "the model of eval"},
	} {
		values, modelOnly := loans.Values(&runnerv1.Grant{Workflow: "flow", PackageDigest: c.digest, Start: c.start})
		got := values["A"]
		if modelOnly && got != "" {
			got = "the model of " + got
		}
		if got != c.want {
			t.Errorf("a run of %s with %v gets %q, want %q", c.digest, c.start, got, c.want)
		}
	}
}

func TestALoanLastsWhileItsLenderLives(t *testing.T) {
	loans, dir := Loans{t.TempDir()}, packageWith(t, "A=hunter2")
	end, err := loans.Lend(Loan{Dir: dir, Digests: []string{"one"}})
	if err != nil {
		t.Fatal(err)
	}
	covers := func() bool {
		values, _ := loans.Values(&runnerv1.Grant{PackageDigest: "one"})
		return values["A"] == "hunter2"
	}
	if !covers() {
		t.Error("the loan does not cover its run")
	}
	files, _ := filepath.Glob(filepath.Join(loans.dir(), "*"))
	stored, _ := os.ReadFile(files[0])
	if strings.Contains(string(stored), "hunter2") {
		t.Errorf("the loan holds a value: %s", stored)
	}
	end()
	if err := os.WriteFile(files[0], stored, 0o600); err != nil { // As a lender that is killed leaves it.
		t.Fatal(err)
	}
	if covers() {
		t.Error("the loan has outlived its lender")
	}
}
