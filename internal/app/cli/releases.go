package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// place names an environment as commands take it.
func place(environment string) string { return cmp.Or(environment, "base") }

// in follows a name with its environment, unless that is the base.
func in(environment string) string {
	if environment == "" {
		return ""
	}
	return " in " + environment
}

func promoteCommand() *cobra.Command {
	req := &runnerv1.PromoteWorkflowRequest{}
	cmd := withJSON(remote("promote WORKFLOW", "Release to one environment the version that another runs", func(s *session, args []string) error {
		if req.GetFrom() == "" || req.GetTo() == "" {
			return fault.New(fault.Validation, "a promotion needs both --from and --to").WithHint("name two environments, with base for the base")
		}
		req.Workflow = args[0]
		resp, err := runnerv1.NewWorkflowServiceClient(s.conn).PromoteWorkflow(s.ctx, req)
		return result(s.cmd, resp, err, func() error {
			text := "Promoted %s to %s, version %d\n"
			if !resp.GetChanged() {
				text = "%s is unchanged in %s at version %d\n"
			}
			_, err := fmt.Printf(text, args[0], place(resp.GetRelease().GetEnvironment()), resp.GetRelease().GetVersion())
			return err
		})
	}))
	cmd.Flags().StringVar(&req.From, "from", "", "the `ENVIRONMENT` that runs the version, or base")
	cmd.Flags().StringVar(&req.To, "to", "", "the `ENVIRONMENT` to release it to, or base")
	cmd.Flags().Uint32Var(&req.ExpectedVersion, "if-version", 0, "change nothing unless that is this `VERSION`")
	return cmd
}

func rollbackReleaseCommand() *cobra.Command {
	req := &runnerv1.RollbackWorkflowRequest{}
	cmd := withJSON(remote("rollback WORKFLOW", "Release the version that an environment ran before", func(s *session, args []string) error {
		req.Workflow = args[0]
		resp, err := runnerv1.NewWorkflowServiceClient(s.conn).RollbackWorkflow(s.ctx, req)
		return result(s.cmd, resp, err, func() error {
			_, err := fmt.Printf("Rolled %s back in %s, from version %d to version %d\n",
				args[0], place(resp.GetRelease().GetEnvironment()), resp.GetPreviousVersion(), resp.GetRelease().GetVersion())
			return err
		})
	}))
	cmd.Flags().StringVarP(&req.Environment, "environment", "e", "", "the environment's `NAME` (default: the base)")
	cmd.Flags().Uint32Var(&req.Version, "to-version", 0, "go to this `VERSION`, which it has run (default: the one before)")
	cmd.Flags().Uint32Var(&req.ExpectedVersion, "if-version", 0, "change nothing unless it runs this `VERSION` now")
	return cmd
}

func releasesCommand() *cobra.Command {
	var environment string
	var limit uint32
	cmd := withJSON(remote("releases WORKFLOW", "List who released which version where, newest first", func(s *session, args []string) error {
		all, err := paged(limit, func(size uint32, token string) ([]*runnerv1.Release, string, error) {
			resp, err := runnerv1.NewWorkflowServiceClient(s.conn).ListReleases(s.ctx,
				&runnerv1.ListReleasesRequest{Workflow: args[0], Environment: environment, PageSize: size, PageToken: token})
			return resp.GetReleases(), resp.GetNextPageToken(), err
		})
		return listing(s.cmd, all, err, "No releases. `trestle deploy DIR` makes one.", "ENVIRONMENT VERSION ACTION BY WHEN", func(r *runnerv1.Release) []string {
			version, action, by := fmt.Sprint(r.GetVersion()), r.GetAction(), r.GetActor()
			if r.GetCurrent() {
				version += " (current)"
			}
			if r.GetSource() != "" {
				action += " from " + r.GetSource()
			}
			if r.GetActorName() != "" {
				by = r.GetActorName() + " (" + by + ")"
			}
			return []string{place(r.GetEnvironment()), version, action, by, show.Time(r.GetCreateTime())}
		})
	}))
	cmd.Flags().StringVarP(&environment, "environment", "e", "", "only those of the environment with this `NAME`, or base")
	cmd.Flags().Uint32Var(&limit, "limit", 50, "list at most this many")
	return cmd
}

// releasedVersions lists a workflow's releases, as in "base 3, staging 4".
func releasedVersions(w *runnerv1.Workflow) string {
	var all []string
	for _, r := range w.GetReleases() {
		all = append(all, fmt.Sprint(place(r.GetEnvironment()), " ", r.GetVersion()))
	}
	return strings.Join(all, ", ")
}

// releaseIn returns an environment's own release of a workflow, or nil.
func releaseIn(w *runnerv1.Workflow, environment string) *runnerv1.Release {
	for _, r := range w.GetReleases() {
		if r.GetEnvironment() == environment || r.GetEnvironment() == "" && descriptor.IsBase(environment) {
			return r
		}
	}
	return nil
}
