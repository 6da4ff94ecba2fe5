package run

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Scope names a workspace. Scopes never see each other.
type Scope struct {
	OrgID, WorkflowID, EnvironmentID, Key string
	// Environment is for display.
	Environment string
}

// Scope returns the scope of the run's workspace.
func (o Origin) Scope() Scope {
	return Scope{o.OrgID, o.WorkflowID, o.EnvironmentID, o.WorkspaceKey, o.Environment}
}

// ID is known whether or not the scope is stored.
func (s Scope) ID() string {
	sum := sha256.Sum256([]byte(s.WorkflowID + "/" + s.EnvironmentID + "/" + s.Key))
	return hex.EncodeToString(sum[:16])
}

// Workspace is the state of a scope.
type Workspace struct {
	Scope
	// Number rises with each save and each reset.
	Number   int64
	Snapshot string
	Memory   []string
	// Resets counts resets and rollbacks. An attempt that began with fewer may not save.
	Resets int64
	// DiskID and Worker name the self-hosted worker that keeps the files.
	DiskID, Worker string
}

// Head is w as a worker sees it.
func (w *Workspace) Head() *runnerv1.Head {
	return &runnerv1.Head{ScopeId: w.ID(), Number: w.Number, Resets: w.Resets, Snapshot: w.Snapshot, Memory: w.Memory, DiskId: w.DiskID}
}

// ErrSaveDiscarded refuses a save that would undo a reset or a rollback.
var ErrSaveDiscarded = fault.New(fault.Conflict, "the workspace was reset or rolled back while this run was at work, which discarded its saves")

// Admit refuses a save that no retry would land.
func (w *Workspace) Admit(save *runnerv1.MoveHeadRequest) error {
	switch {
	case save.GetResets() < w.Resets:
		return ErrSaveDiscarded
	case w.DiskID != save.GetDiskId() && (w.Snapshot != "" || w.DiskID != "" && save.GetDiskId() != ""):
		return fault.New(fault.Conflict, "while this run was at work, another one saved the workspace in a place that this worker cannot reach").
			WithHint("later runs go to that place; `trestle workspace show` names it")
	}
	return nil
}

// Has reports whether a save would change nothing.
func (w *Workspace) Has(save *runnerv1.MoveHeadRequest) bool {
	return w.Snapshot == save.GetSnapshot() && slices.Equal(w.Memory, save.GetMemory())
}

// Reset empties the scope, and frees it from its worker.
func (w *Workspace) Reset() {
	*w = Workspace{Scope: w.Scope, Number: w.Number + 1, Resets: w.Resets + 1}
}
