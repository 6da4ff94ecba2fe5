package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func workspaceCommand() *cobra.Command {
	cmd := command("workspace", "Inspect and change what workflows keep between runs", func(cmd *cobra.Command, _ []string) error { return cmd.Help() })
	cmd.AddCommand(showWorkspacesCommand(), resetCommand(), historyCommand(), diffCommand(), pullCommand(), rollbackCommand())
	return cmd
}

// inWorkspace is a command about one workspace of the workflow in its first argument.
func inWorkspace(use, short string, run func(s *session, scope *runnerv1.WorkspaceScope, args []string) error) *cobra.Command {
	scope := &runnerv1.WorkspaceScope{}
	cmd := remote(use, short, func(s *session, args []string) error {
		scope.Workflow = args[0]
		return run(s, scope, args[1:])
	})
	cmd.Flags().StringVarP(&scope.Environment, "environment", "e", "", "the environment (default: the base)")
	cmd.Flags().StringVar(&scope.Key, "key", "", "the resolved workspace.key (default: none)")
	return cmd
}

func (s *session) workspaces() runnerv1.WorkspaceServiceClient {
	return runnerv1.NewWorkspaceServiceClient(s.conn)
}

func (s *session) allWorkspaces(workflow string) ([]*runnerv1.Workspace, error) {
	all, err := paged(math.MaxUint32, func(size uint32, token string) ([]*runnerv1.Workspace, string, error) {
		resp, err := s.workspaces().ListWorkspaces(s.ctx, &runnerv1.ListWorkspacesRequest{Workflow: workflow, PageSize: size, PageToken: token})
		return resp.GetWorkspaces(), resp.GetNextPageToken(), err
	})
	slices.SortFunc(all, func(a, b *runnerv1.Workspace) int {
		return cmp.Or(cmp.Compare(a.GetEnvironment(), b.GetEnvironment()), cmp.Compare(a.GetKey(), b.GetKey()))
	})
	return all, err
}

func scopeName(w *runnerv1.Workspace) string {
	name := cmp.Or(w.GetEnvironment(), "(base)")
	if w.GetKey() != "" {
		name += fmt.Sprintf(" with the key %q", w.GetKey())
	}
	return name
}

// environmentLabels names environments by ID. One that was deleted may share its
// name with another, and then both show the ID, which --environment also takes.
func environmentLabels(all []*runnerv1.Workspace) map[string]string {
	labels, uses := map[string]string{}, map[string]int{}
	for _, w := range all {
		labels[w.GetEnvironmentId()] = cmp.Or(w.GetEnvironment(), "(base)")
	}
	for _, name := range labels {
		uses[name]++
	}
	for id, name := range labels {
		if uses[name] > 1 {
			labels[id] = name + " (" + id + ")"
		}
	}
	return labels
}

func storedSize(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// emptyScope says that a scope is empty, and which are not.
func (s *session) emptyScope(workflow string, w *runnerv1.Workspace) error {
	empty := fault.New(fault.NotFound, "%s keeps nothing in %s", workflow, scopeName(w))
	others, err := s.allWorkspaces(workflow)
	if err != nil || len(others) == 0 {
		return cmp.Or(err, error(empty))
	}
	labels := environmentLabels(append([]*runnerv1.Workspace{w}, others...))
	var names []string
	for _, other := range others[:min(20, len(others))] {
		names = append(names, scopeName(&runnerv1.Workspace{Environment: labels[other.GetEnvironmentId()], Key: other.GetKey()}))
	}
	if len(others) > len(names) {
		names = append(names, "more")
	}
	return empty.WithHint("it has %s; choose with --environment and --key", strings.Join(names, ", "))
}

func showWorkspacesCommand() *cobra.Command {
	return withJSON(remote("show WORKFLOW", "List a workflow's workspaces, with the size and last write of each", func(s *session, args []string) error {
		all, err := s.allWorkspaces(args[0])
		labels := environmentLabels(all)
		none := args[0] + " keeps nothing. A run saves its workspace.persist and its agents' memory."
		return listing(s.cmd, all, err, none, "ENVIRONMENT KEY SIZE FILES WRITTEN WORKER", func(w *runnerv1.Workspace) []string {
			head := w.GetHead()
			return []string{
				labels[w.GetEnvironmentId()], w.GetKey(), storedSize(head.GetBytes()), fmt.Sprint(head.GetFiles()), show.Time(head.GetSaveTime()), w.GetWorker(),
			}
		})
	}))
}

func resetCommand() *cobra.Command {
	var yes, discard bool
	cmd := inWorkspace("reset WORKFLOW", "Empty one workspace and its history", func(s *session, scope *runnerv1.WorkspaceScope, _ []string) error {
		now, err := s.workspaces().GetWorkspace(s.ctx, &runnerv1.GetWorkspaceRequest{Scope: scope})
		if err != nil {
			return err
		}
		w, inFlight := now.GetWorkspace(), now.GetRunsInFlight()
		if w.GetHead() == nil && w.GetWorker() == "" && len(inFlight) == 0 {
			empty := s.emptyScope(scope.GetWorkflow(), w)
			if !fault.Is(empty, fault.NotFound) {
				return empty
			}
			return done(nil, "Nothing to reset: %v.", empty) // Asking for what is already so has not failed.
		}
		if !yes {
			hint := "add --yes to go ahead"
			if len(inFlight) > 0 {
				note("These runs are at work in it: %s", strings.Join(inFlight, ", "))
				hint += ", once those runs have ended or with --discard-in-flight"
			}
			return fault.New(fault.Validation, "this would delete what %s keeps in %s (size %s, files %d, saves %d)", scope.GetWorkflow(), scopeName(w),
				storedSize(w.GetHead().GetBytes()), w.GetHead().GetFiles(), len(now.GetHistory())).WithHint("%s", hint)
		}
		resp, err := s.workspaces().ResetWorkspace(s.ctx, &runnerv1.ResetWorkspaceRequest{Scope: scope, DiscardInFlight: discard})
		noteDiscarded(resp.GetRunsInFlight())
		return done(err, "Reset %s in %s.", scope.GetWorkflow(), scopeName(w))
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "go ahead")
	addDiscardFlag(cmd, &discard)
	return cmd
}

func addDiscardFlag(cmd *cobra.Command, discard *bool) {
	cmd.Flags().BoolVar(discard, "discard-in-flight", false, "go ahead though runs are at work, and discard what they would save")
}

func noteDiscarded(runs []string) {
	if len(runs) > 0 {
		note("These runs go on, but will save nothing: %s", strings.Join(runs, ", "))
	}
}
