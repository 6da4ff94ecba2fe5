package store

import (
	"context"
	"fmt"

	"github.com/trestle-run/trestle/services/runner/internal/run"
)

var notifyOn = map[string]string{"success": "completion", "failure": "failure", "cancelled": "cancelled"}

// notifyOfEnd stores a follow-up for each notification that the end of r calls for.
func (c *change) notifyOfEnd(ctx context.Context, r *run.Run) error {
	v, err := c.s.version(ctx, c.Querier, r.WorkflowID, r.Version)
	if err != nil {
		return err
	}
	for i, n := range v.Descriptor.Notifications {
		if n.On == notifyOn[r.Conclusion()] {
			if err := c.addFollowups(ctx, r, Notify, fmt.Sprintf(`'%d'`, i)); err != nil {
				return err
			}
		}
	}
	return nil
}
