package cli

import (
	"cmp"
	"os"
	"regexp"
	"slices"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// runnable is a workflow's slug or ID, and a version. 0 means the current one.
type runnable struct {
	workflow string
	version  uint32
}

var slugSyntax = regexp.MustCompile(`^[A-Za-z0-9-]+$`)

// findRunnable reads the DIR|SLUG of a command that runs something in an environment.
func (s *session) findRunnable(word, environment string) (runnable, error) {
	if !slugSyntax.MatchString(word) {
		return s.tryDir(word, environment)
	}
	if info, _ := os.Stat(word); info == nil || !info.IsDir() { // What is no directory is a slug.
		s.offerHere(func() string { return word })
		return runnable{workflow: word}, nil
	}
	found, err := runnerv1.NewWorkflowServiceClient(s.conn).GetWorkflow(s.ctx, &runnerv1.GetWorkflowRequest{Workflow: word})
	if err != nil && !fault.Is(err, fault.NotFound) {
		return runnable{}, err
	}
	if w := found.GetWorkflow(); len(w.GetReleases()) > 0 {
		if environment != "" {
			return runnable{}, fault.New(fault.Validation, "%q is both a directory here and a deployed workflow", word).
				WithHint("write ./%s for the directory, or %s for the deployed workflow", word, w.GetId())
		}
		note("Taking the directory ./%s. For the deployed workflow of that name, write %s.", word, w.GetId())
	}
	return s.tryDir(word, environment)
}

// buildFor builds a directory for a run. It looks for the environment first, so
// that a misspelt one stores nothing.
func (s *session) buildFor(dir, environment string) (*bundle.Result, error) {
	if err := s.checkEnvironment(environment); err != nil {
		return nil, err
	}
	return build(dir)
}

func (s *session) checkEnvironment(name string) (err error) {
	if !descriptor.IsBase(name) {
		_, err = authv1.NewSecretServiceClient(s.conn).ListSecrets(s.ctx, &authv1.ListSecretsRequest{Environment: name})
	}
	return err
}

// tryDir makes a directory a version of its workflow, and releases nothing.
func (s *session) tryDir(dir, environment string) (runnable, error) {
	built, err := s.buildFor(dir, environment)
	if err != nil {
		return runnable{}, err
	}
	return s.tryBuilt(dir, built, environment)
}

func (s *session) tryBuilt(dir string, built *bundle.Result, environment string) (runnable, error) {
	s.offerBuilt(dir, built)
	req := &runnerv1.CreateVersionRequest{PackageDigest: built.Digest}
	resp, err := withPackage(s, built, runnerv1.NewWorkflowServiceClient(s.conn).CreateVersion, req)
	if err != nil {
		return runnable{}, err
	}
	w, number := resp.GetWorkflow(), resp.GetVersion().GetNumber()
	hasTriggers := slices.ContainsFunc(built.Descriptor.Triggers, func(t descriptor.Trigger) bool { return t.Kind != "manual" })
	if released := cmp.Or(releaseIn(w, environment), releaseIn(w, "")); released != nil && released.GetVersion() != number {
		note("This is version %d of %s. Version %d stays released until you run `trestle deploy`.", number, w.GetSlug(), released.GetVersion())
	} else if len(w.GetReleases()) == 0 && hasTriggers {
		note("The triggers of %s do not fire until you run `trestle deploy`.", w.GetSlug())
	}
	return runnable{w.GetId(), number}, nil
}
