package cli

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/app/dotenv"
	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// devWatch is the --watch of `trestle dev`.
type devWatch struct {
	wanted     bool
	rebuilders []*rebuilder
	running    sync.WaitGroup

	mu sync.Mutex
	// slugs holds the slug that each package had when it was last deployed.
	slugs map[*rebuilder]string
}

// open refuses a wrong command line before the server starts.
func (w *devWatch) open(dirs []string, config embedded.Config) error {
	if !w.wanted {
		if len(dirs) > 0 {
			return fault.New(fault.Validation, "unexpected argument %q", dirs[0]).WithHint("add --watch to deploy a directory on each save")
		}
		return nil
	}
	if config.Gateway.TLSCert != "" {
		return fault.New(fault.Validation, "--watch is for an author's machine, and cannot be used with --tls-cert").WithHint("leave one out")
	}
	if len(dirs) == 0 {
		dirs = []string{"."}
	}
	w.slugs = map[*rebuilder]string{}
	for _, dir := range dirs {
		r, err := newRebuilder(dir)
		if err != nil {
			return err
		}
		w.rebuilders = append(w.rebuilders, r)
	}
	return nil
}

// start deploys each package to the server that has just started, now and after each change, until ctx ends.
func (w *devWatch) start(ctx context.Context, cmd *cobra.Command, server embedded.Server, dataDir string) {
	for _, r := range w.rebuilders {
		s, err := dial(cmd, server, nil, func() {})
		if err != nil {
			show.Error(os.Stderr, "error", fault.From(err).Proto())
			return
		}
		s.ctx = rpc.WithToken(ctx, server.Token)
		s.markLocal(dataDir)
		w.running.Go(func() {
			defer s.close()
			r.each(ctx, func(built *bundle.Result, _ []string) error { return w.deploy(s, r, built) })
		})
	}
}

func (w *devWatch) deploy(s *session, r *rebuilder, built *bundle.Result) error {
	slug := built.Descriptor.Slug
	if err := w.claim(r, slug); err != nil {
		return err
	}
	// For each version that it has deployed, since a run that began before a save may resume after it.
	digests := s.lender.offer.Digests
	if !slices.Contains(digests, built.Digest) {
		digests = append(digests, built.Digest)
	}
	s.offerDotenv(dotenv.Loan{Dir: r.dir, Digests: digests}, built.Descriptor.SecretNames())
	if err := s.lender.lend(dotenv.Start{}); err != nil {
		return err
	}
	resp, err := s.deploy(built, "", runnerv1.CatchUp_CATCH_UP_UNSPECIFIED)
	return done(err, "%s. Watching %s.", deployed(resp), nameDir(r.dir))
}

// claim keeps two packages from replacing each other.
func (w *devWatch) claim(r *rebuilder, slug string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for other, taken := range w.slugs {
		if other != r && taken == slug {
			return fault.New(fault.Conflict, "%s and %s both have the slug %q", other.dir, r.dir, slug).WithHint("give each its own")
		}
	}
	w.slugs[r] = slug
	return nil
}
