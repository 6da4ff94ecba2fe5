package cli

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/dotenv"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// lender holds the loans of .env files that a command has made.
type lender struct {
	dotenv.Loans

	mu sync.Mutex
	// ends and said are by directory. said is the last note, which each save would otherwise repeat.
	ends map[string]func()
	said map[string]string
}

func newLender(dataDir string) *lender {
	return &lender{Loans: dotenv.Loans{DataDir: dataDir}, ends: map[string]func(){}, said: map[string]string{}}
}

// lend replaces the directory's earlier loan.
func (l *lender) lend(loan dotenv.Loan) error {
	end, err := l.Lend(loan)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if earlier := l.ends[loan.Dir]; earlier != nil {
		earlier()
	}
	l.ends[loan.Dir] = end
	return nil
}

func (l *lender) say(dir, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if text != "" && text != l.said[dir] {
		note("%s", text)
	}
	l.said[dir] = text
}

func (l *lender) lending() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.ends) > 0
}

func (l *lender) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, end := range l.ends {
		end()
	}
}

// lendBuilt lends the .env of dir to the runs of what was built from it.
func (s *session) lendBuilt(dir string, built *bundle.Result) error {
	return s.lendDotenv(dotenv.Loan{Dir: dir, Workflow: built.Descriptor.Slug, Digest: built.Digest}, built.Descriptor.SecretNames())
}

// lendHere is for a command that names no directory. It lends the current one's .env, if that is the workflow's package.
func (s *session) lendHere(workflow func() string) error {
	if s.lender == nil || !exists(".", dotenv.File) {
		return nil
	}
	for _, name := range []string{"workflow.jsonc", "workflow.json"} {
		text, _ := os.ReadFile(name) // What is missing or broken is not the workflow's descriptor.
		if d, err := descriptor.Parse(name, text); err == nil && d.Slug == workflow() {
			return s.lendDotenv(dotenv.Loan{Dir: ".", Workflow: d.Slug}, d.SecretNames())
		}
	}
	return nil
}

// lendHereFor is lendHere for the workflow of a run.
func (s *session) lendHereFor(runID string) error {
	return s.lendHere(func() string {
		run, _ := s.getRun(s.ctx, runID) // The command's own call reports a run that is missing.
		return run.GetWorkflow()
	})
}

// lendDotenv says what the file gives. One that cannot be read only gets a warning, since it may be another tool's.
func (s *session) lendDotenv(loan dotenv.Loan, declared []string) error {
	file := filepath.Join(loan.Dir, dotenv.File)
	values, err := dotenv.Read(loan.Dir)
	var used, refused []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if slices.Contains(declared, name) || inference.IsSetting(name) {
			used = append(used, name)
		} else {
			refused = append(refused, name)
		}
	}
	if s.lender == nil {
		if len(used) > 0 {
			note("%s is not used, as %s is a remote server. `trestle secrets set` stores a secret there.", file, s.url)
		}
		return nil
	}
	if err != nil {
		s.lender.say(loan.Dir, fmt.Sprintf("warning: %s is not used: %v.", file, err))
		return nil
	}
	s.lender.say(loan.Dir, s.describeDotenv(file, declared, used, refused))
	if len(used) == 0 {
		return nil
	}
	if s.own != nil {
		s.own.DefaultToModelOf(loan.Dir)
	}
	return s.lender.lend(loan)
}

func (s *session) describeDotenv(file string, declared, used, refused []string) string {
	var lines []string
	add := func(format string, names []string) {
		const most = 10
		if len(names) > most {
			names = append(names[:most:most], fmt.Sprint(len(names)-most, " more"))
		}
		if len(names) > 0 {
			lines = append(lines, fmt.Sprintf(format, file, strings.Join(names, ", ")))
		}
	}
	var stored, shadowed []string
	if len(used) > 0 {
		resp, _ := authv1.NewSecretServiceClient(s.conn).ListSecrets(s.ctx, &authv1.ListSecretsRequest{}) // It is only for the note.
		for _, secret := range resp.GetSecrets() {
			if name := secret.GetName(); slices.Contains(used, name) && slices.Contains(declared, name) {
				stored = append(stored, name)
			}
		}
	}
	for _, name := range used {
		// Another process has an environment of its own.
		if s.own != nil && !slices.Contains(declared, name) && os.Getenv(name) != "" && !keyOfOwnURL(name, used) {
			shadowed = append(shadowed, name)
		}
	}
	add("%s gives %s.", slices.DeleteFunc(slices.Clone(used), func(name string) bool { return slices.Contains(shadowed, name) }))
	add("%s goes before the base's stored value of %s.", stored)
	add("The environment's value goes before that of %s for %s.", shadowed)
	add("Left out of %s, as neither a declared secret nor a setting of the model: %s.", refused)
	return strings.Join(lines, "\n")
}

// keyOfOwnURL reports whether name is the key of a provider whose address only the file gives.
func keyOfOwnURL(name string, inFile []string) bool {
	return slices.ContainsFunc(inference.OperatorVariables, func(v inference.Variables) bool {
		return name == v.Key && slices.Contains(inFile, v.URL) && os.Getenv(v.URL) == ""
	})
}
