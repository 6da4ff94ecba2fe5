package api

import (
	"context"
	"time"

	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/services/auth/internal/values"
)

// sweepTimeout is how long a call waits for the secret store to drop old values.
const sweepTimeout = 2 * time.Second

// withValue stages a secret value for a change that names it with secrets.Set.
// If the change fails, the value leaves the secret store again.
func (s *Server) withValue(ctx context.Context, value string, change func(values.Staged) error) error {
	staged, err := s.secrets.Stage(ctx, access.From(ctx).GetOrgId(), value)
	if err != nil {
		return err
	}
	if err = change(staged); err != nil {
		_ = s.secrets.Abandon(ctx, staged) // If this fails too, the value expires.
	}
	s.sweep(ctx)
	return err
}

// sweep deletes the values that a change has just removed, so that they are
// usually gone by the time of its answer.
func (s *Server) sweep(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	_ = s.secrets.Sweep(ctx) // The periodic sweep tries again, and logs why it cannot.
}
