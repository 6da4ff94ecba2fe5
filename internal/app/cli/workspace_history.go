package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// pullPatience is how long a pull outlasts an outage.
const pullPatience = 10 * time.Second

func saveNumber(arg string) (int64, error) {
	n, err := strconv.ParseInt(arg, 10, 64)
	if err != nil || n < 1 {
		return 0, fault.New(fault.Validation, "%q is not the number of a save", arg).WithHint("`trestle workspace history WORKFLOW` lists them")
	}
	return n, nil
}

func historyCommand() *cobra.Command {
	return withJSON(inWorkspace("history WORKFLOW", "List the last 20 saves of a workspace", func(s *session, scope *runnerv1.WorkspaceScope, _ []string) error {
		resp, err := s.workspaces().GetWorkspace(s.ctx, &runnerv1.GetWorkspaceRequest{Scope: scope})
		if err != nil {
			return err
		}
		var none string
		if len(resp.GetHistory()) == 0 {
			none = s.emptyScope(scope.GetWorkflow(), resp.GetWorkspace()).Error()
		}
		return listing(s.cmd, resp.GetHistory(), nil, none, "SAVE WRITTEN SIZE FILES BY", func(save *runnerv1.WorkspaceSave) []string {
			by := "run " + save.GetRunId()
			if save.GetRollbackOf() != 0 {
				by = fmt.Sprint("rollback to ", save.GetRollbackOf())
			}
			return []string{fmt.Sprint(save.GetNumber()), show.Time(save.GetSaveTime()), storedSize(save.GetBytes()), fmt.Sprint(save.GetFiles()), by}
		})
	}))
}

func diffCommand() *cobra.Command {
	const short = "List what differs between two saves; by default, what the last one changed"
	return withJSON(inWorkspace("diff WORKFLOW [FROM] [TO]", short, func(s *session, scope *runnerv1.WorkspaceScope, args []string) (err error) {
		var numbers [2]int64
		for i, arg := range args {
			if numbers[i], err = saveNumber(arg); err != nil {
				return err
			}
		}
		resp, err := s.workspaces().DiffWorkspace(s.ctx, &runnerv1.DiffWorkspaceRequest{Scope: scope, From: numbers[0], To: numbers[1]})
		return listing(s.cmd, resp.GetChanges(), err, "No file differs.", "CHANGE PATH SIZE", func(c *artifactv1.FileChange) []string {
			size := storedSize(max(c.GetOldBytes(), c.GetNewBytes()))
			if strings.HasSuffix(c.GetPath(), "/") {
				size = ""
			} else if c.GetChange() == "modified" {
				size = storedSize(c.GetOldBytes()) + " to " + storedSize(c.GetNewBytes())
			}
			return []string{c.GetChange(), c.GetPath(), size}
		})
	}))
}

func pullCommand() *cobra.Command {
	var number int64
	cmd := inWorkspace("pull WORKFLOW DIR", "Download a workspace into a new or empty directory", func(s *session, scope *runnerv1.WorkspaceScope, args []string) error {
		resp, err := s.workspaces().GetWorkspace(s.ctx, &runnerv1.GetWorkspaceRequest{Scope: scope})
		history := resp.GetHistory()
		i := slices.IndexFunc(history, func(save *runnerv1.WorkspaceSave) bool { return number == 0 || save.GetNumber() == number })
		switch w := resp.GetWorkspace(); {
		case err != nil:
			return err
		case len(history) == 0:
			return s.emptyScope(scope.GetWorkflow(), w)
		case w.GetWorker() != "":
			return fault.New(fault.Unsupported, "the self-hosted worker %s keeps these files, and never uploads them", w.GetWorker()).WithHint("read them in a run")
		case i < 0:
			return fault.New(fault.NotFound, "the workspace has no save %d", number).
				WithHint("its history has %d to %d", history[len(history)-1].GetNumber(), history[0].GetNumber())
		}
		return done(s.pull(history[i].GetSnapshot(), args[0]), "Pulled save %d (%s) into %s.", history[i].GetNumber(), storedSize(history[i].GetBytes()), args[0])
	})
	cmd.Flags().Int64Var(&number, "save", 0, "the `NUMBER` of a save (default: the last)")
	return cmd
}

func (s *session) pull(digest, dir string) error {
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fault.New(fault.Validation, "%s exists, and is not an empty directory", dir).WithHint("name a new one")
	}
	source := snapshot.Remote(s.conn, pullPatience)
	m, err := snapshot.Load(s.ctx, source, digest)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	size, _ := m.Size()
	received := progress.NewTransfer(os.Stderr, "Pulling the workspace", size)
	counted := countedSource{source, received, size / int64(max(1, len(m.Packs())))}
	_, err = snapshot.Restore(s.ctx, counted, m, root, nil) // Nothing is selected, so nothing is deleted.
	received.Close()
	for _, e := range m.Entries {
		if err == nil && e.Sealed() {
			note("%q holds a secret, which only a run gets. Here it is overwritten with a marker.", e.Path)
		}
	}
	return err
}

// countedSource takes each pack for an equal share of the files' bytes, since
// packs are compressed and may hold more than one save's.
type countedSource struct {
	snapshot.Source
	transfer *progress.Transfer
	share    int64
}

func (c countedSource) Get(ctx context.Context, digest string) ([]byte, error) {
	defer c.transfer.Add(c.share)
	return c.Source.Get(ctx, digest)
}

func rollbackCommand() *cobra.Command {
	var discard bool
	cmd := withJSON(inWorkspace("rollback WORKFLOW SAVE", "Start the next run from an earlier save", func(s *session, scope *runnerv1.WorkspaceScope, args []string) error {
		number, err := saveNumber(args[0])
		if err != nil {
			return err
		}
		resp, err := s.workspaces().RollbackWorkspace(s.ctx, &runnerv1.RollbackWorkspaceRequest{Scope: scope, Number: number, DiscardInFlight: discard})
		if err != nil {
			return err
		}
		noteDiscarded(resp.GetRunsInFlight())
		return result(s.cmd, resp, nil, func() error {
			return done(nil, "Save %d now has the files of save %d.", resp.GetHead().GetNumber(), number)
		})
	}))
	addDiscardFlag(cmd, &discard)
	return cmd
}
