package dotenv

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Loan says which runs may use the file of the package in Dir.
type Loan struct {
	Dir      string `json:"dir"`
	Workflow string `json:"workflow"`
	// Digest narrows it to the runs of one archive, unless it is empty.
	Digest string `json:"digest,omitempty"`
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
	// It gets its suffix once it is whole and locked, or Values would remove it.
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

// Values reads the file of the newest loan that covers a run. It returns nil if none does.
func (l Loans) Values(workflow, digest string) map[string]string {
	entries, _ := os.ReadDir(l.dir()) // There is none before the first loan.
	for _, entry := range slices.Backward(entries) {
		if !strings.HasSuffix(entry.Name(), loanSuffix) {
			continue
		}
		loan, live := readLoan(filepath.Join(l.dir(), entry.Name()))
		if live && loan.Workflow == workflow && (loan.Digest == "" || loan.Digest == digest) {
			values, _ := Read(loan.Dir) // The lender tells the author of a file that cannot be read.
			return values
		}
	}
	return nil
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
