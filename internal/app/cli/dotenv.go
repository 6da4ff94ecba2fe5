package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/dotenv"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// lender lends one package's .env to the runs that a command starts, or that a watch deploys.
type lender struct {
	dotenv.Loans

	// offer is what the next run is lent, if it has a Dir. gives says that the file has something for it.
	offer dotenv.Loan
	gives bool
	// said is the last note, which each save would otherwise repeat.
	said string

	// mu is for an evaluation, which starts many runs at once.
	mu sync.Mutex
	// end ends the loan that is out, which is to lentTo.
	end    func()
	lentTo dotenv.Start
}

func newLender(dataDir string) *lender { return &lender{Loans: dotenv.Loans{DataDir: dataDir}} }

// lend makes the offer a loan, in the place of the last.
func (l *lender) lend(to dotenv.Start) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.end != nil && to == l.lentTo && to.Evaluation != "" {
		return nil
	}
	loan := l.offer
	loan.Start = to
	end, err := l.Lend(loan)
	if err != nil {
		return err
	}
	if l.end != nil {
		l.end()
	}
	l.end, l.lentTo = end, to
	return nil
}

// lendTo lends the offer to the run that a request is about to start, and gives the request an ID if that takes one.
func (l *lender) lendTo(request any) error {
	if l == nil || l.offer.Dir == "" {
		return nil
	}
	var id *string
	switch req := request.(type) {
	case *runnerv1.SendMessageRequest:
		return l.lend(dotenv.Start{Session: req.GetSessionId()})
	case *runnerv1.StartCaseRequest:
		return l.lend(dotenv.Start{Evaluation: req.GetEvaluation().GetId()})
	case *runnerv1.StartRunRequest:
		id = &req.RequestId
	case *runnerv1.RetryRunRequest:
		id = &req.RequestId
	case *runnerv1.ForkRunRequest:
		id = &req.RequestId
	case *runnerv1.ReplayRunRequest:
		id = &req.RequestId
	default:
		return fmt.Errorf("a .env cannot be lent to a %T", request)
	}
	if *id == "" && len(l.offer.Digests) > 0 {
		*id = dotenv.DirRequest + rpc.NewID()
	}
	*id = cmp.Or(*id, rpc.NewID())
	return l.lend(dotenv.Start{Request: *id})
}

func (l *lender) say(text string) {
	if text != "" && text != l.said {
		note("%s", text)
	}
	l.said = text
}

// takeBack ends the loan that is out, if any.
func (l *lender) takeBack() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.end != nil {
		l.end()
	}
	l.end = nil
}

// offerBuilt offers the .env of dir to the command's runs of what was built from it.
func (s *session) offerBuilt(dir string, built *bundle.Result) {
	s.offerDotenv(dotenv.Loan{Dir: dir, Digests: []string{built.Digest}}, built.Descriptor.SecretNames())
}

// offerHere is for a command that names no directory. It offers the current one's .env, if that is the workflow's package.
func (s *session) offerHere(workflow func() string) {
	if s.lender == nil || !exists(".", dotenv.File) {
		return
	}
	for _, name := range []string{"workflow.jsonc", "workflow.json"} {
		text, _ := os.ReadFile(name) // What is missing or broken is not the workflow's descriptor.
		if d, err := descriptor.Parse(name, text); err == nil && d.Slug == workflow() {
			s.offerDotenv(dotenv.Loan{Dir: ".", Workflow: d.Slug}, d.SecretNames())
			return
		}
	}
}

// offerHereFor is offerHere for the workflow of a run.
func (s *session) offerHereFor(runID string) {
	s.offerHere(func() string {
		run, _ := s.getRun(s.ctx, runID) // The command's own call reports a run that is missing.
		return run.GetWorkflow()
	})
}

// offerDotenv says what the file gives. One that cannot be read only gets a warning, since it may be another tool's.
// One that gives nothing is offered too, so that no other takes its place.
func (s *session) offerDotenv(loan dotenv.Loan, declared []string) {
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
		return
	}
	s.lender.offer, s.lender.gives = loan, len(used) > 0
	if err != nil {
		s.lender.say(fmt.Sprintf("warning: %s is not used: %v.", file, err))
	} else {
		s.lender.say(s.describeDotenv(file, declared, used, refused))
	}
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
