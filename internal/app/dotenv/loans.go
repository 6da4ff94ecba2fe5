package dotenv

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// DirRequest begins the request ID of a directory's run. Even once its command is gone, such a run
// gets nothing from a watch that has deployed the same code.
const DirRequest = "directory-"

// Start names the runs that one command starts. One field is set.
type Start struct {
	Request    string `json:"request,omitempty"`
	Session    string `json:"session,omitempty"`
	Evaluation string `json:"evaluation,omitempty"`
}

func (s Start) covers(run *runnerv1.RunStart) bool {
	return s == Start{Request: run.GetRequestId()} || s == Start{Session: run.GetSessionId()} || s == Start{Evaluation: run.GetEvaluationId()}
}

// Loan says which runs may use the file of the package in Dir.
type Loan struct {
	Dir      string `json:"dir"`
	Workflow string `json:"workflow,omitempty"`
	// Digests are the archives that were built from Dir. A command that builds none lends to any of Workflow.
	Digests []string `json:"digests,omitempty"`
	// Start is zero for a watch that deploys, which lends to the runs that have no file of their own.
	Start Start `json:"start"`
}

func (l Loan) isOf(grant *runnerv1.Grant) bool {
	return slices.Contains(l.Digests, grant.GetPackageDigest()) || len(l.Digests) == 0 && l.Workflow == grant.GetWorkflow()
}

// Loans are those of a data directory, where a `trestle dev` finds the loans of other commands.
// Each is a file that counts while its lender holds its lock, so a lender that is killed leaves none.
type Loans struct{ DataDir string }

const loanSuffix = ".json"

func (l Loans) dir() string { return filepath.Join(l.DataDir, "dotenv") }

// Lend makes a loan, which lasts until end is called or the process ends.
func (l Loans) Lend(loan Loan) (end func(), err error) {
	if loan.Dir, err = filepath.Abs(loan.Dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(l.dir(), 0o700); err != nil {
		return nil, err
	}
	// It gets its suffix once it is whole and locked, or a reader would remove it.
	draft := filepath.Join(l.dir(), fmt.Sprintf("%020d-%d", time.Now().UnixNano(), os.Getpid()))
	text, _ := json.Marshal(loan) // Strings always encode.
	lock := flock.New(draft)
	end = func() {
		_ = os.Remove(draft + loanSuffix) // Without its lock it counts for nothing.
		_ = lock.Close()
	}
	if err := errors.Join(os.WriteFile(draft, text, 0o600), lock.Lock(), os.Rename(draft, draft+loanSuffix)); err != nil {
		end()
		return nil, err
	}
	return end, nil
}

// Values reads the file that a run was lent, if any. With modelOnly, it is the file of another
// package, whose command started the run's parent or its evaluation, and gives it no secrets.
func (l Loans) Values(grant *runnerv1.Grant) (values map[string]string, modelOnly bool) {
	var own, deployed, inherited string
	start := grant.GetStart()
	for _, loan := range l.live() {
		switch {
		case loan.Start == Start{}:
			if loan.isOf(grant) && (start.GetChild() || !strings.HasPrefix(start.GetRequestId(), DirRequest)) {
				deployed = loan.Dir
			}
		case !loan.Start.covers(start):
		case loan.isOf(grant):
			own = cmp.Or(own, loan.Dir) // A later command has only repeated the request.
		case start.GetChild() || start.GetEvaluationId() != "":
			inherited = cmp.Or(inherited, loan.Dir)
		}
	}
	if dir := cmp.Or(own, deployed, inherited); dir != "" {
		values, _ = Read(dir) // The lender tells the author of a file that cannot be read.
	}
	return values, own == "" && deployed == ""
}

// live returns the loans that count, oldest first.
func (l Loans) live() (loans []Loan) {
	// A watch may replace its loan between the listing and the reading, so a loan that is gone calls for another look.
	for tries, whole := 0, false; !whole && tries < 3; tries++ {
		loans, whole = nil, true
		entries, _ := os.ReadDir(l.dir()) // There is none before the first loan.
		for _, entry := range entries {
			if !strings.HasSuffix(entry.Name(), loanSuffix) {
				continue
			}
			if loan, live := readLoan(filepath.Join(l.dir(), entry.Name())); live {
				loans = append(loans, loan)
			} else {
				whole = false
			}
		}
	}
	return loans
}

func readLoan(file string) (loan Loan, live bool) {
	lock := flock.New(file, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if abandoned, err := lock.TryRLock(); abandoned || err != nil {
		if abandoned {
			_ = os.Remove(file)
		}
		return loan, false
	}
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &loan)
	}
	return loan, err == nil
}
