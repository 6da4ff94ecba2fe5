// Package launch makes every new run, whatever asked for it, so that its schema,
// placement, keys and limits hold for all of them alike.
package launch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/tags"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Object is a JSON object.
type Object = map[string]any

// Request asks for a run.
type Request struct {
	Workflow *store.Workflow
	Version  *store.Version
	store.Payloads
	Environment store.Environment
	// RequestID, if set, is unique among the org's runs.
	RequestID, RequestHash string
	// Trigger and Actor go into the program's context. Trigger defaults to
	// manual, fired now.
	Trigger, Actor Object
	// Cause is the run that led to this one, if any. With Child it is the parent.
	Cause          *run.Run
	Child, Awaited bool
	// Tags go over those that a child inherits.
	Tags map[string]string
	// Priority is the parent's for a child, unless it is set.
	Priority int32
	// Immediate spares the run its debounce, for one that is no newer form of the same work.
	Immediate bool
	// Variant is nil for an ordinary run.
	Variant *runnerv1.Variant
	// decoded is Input, if a trigger has read it already.
	decoded descriptor.Input
	// Depth counts the runs that led to this one, if it has no Cause.
	Depth uint32
}

// Hash is a short digest of a list of strings.
func Hash(parts ...string) string {
	sum := sha256.New()
	var piece [512]byte
	for _, part := range parts {
		fmt.Fprintf(sum, "%d:", len(part))
		for len(part) > 0 { // In pieces, since a part may be a whole input.
			n := copy(piece[:], part)
			sum.Write(piece[:n])
			part = part[n:]
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// OwnID is a request ID of the runner's. No caller's can hold a control character.
func OwnID(parts ...string) string { return "\x01" + Hash(parts...) }

// Prepare returns a run that is ready to be stored. With an error it is not, and
// only Triggered has a use for it.
func Prepare(ctx context.Context, req Request, now time.Time) (*run.Run, error) {
	w, d := req.Workflow, req.Version.Descriptor
	req.inheritEvaluation()
	if req.Trigger == nil {
		req.Trigger = Object{"kind": "manual", "firedAt": now.UnixMilli()}
	}
	trigger, _ := json.Marshal(req.Trigger) // Both hold only strings and numbers.
	actor, _ := json.Marshal(req.Actor)
	placement := run.PlacementOf(d, req.Variant)
	r := run.New(run.Origin{
		ID: rpc.NewID(), OrgID: w.OrgID, WorkflowID: w.ID, Slug: w.Slug, Version: req.Version.Number,
		PlacementID: placement.ID(w.OrgID), Pool: placement.Pool,
		EnvironmentID: req.Environment.ID, Environment: req.Environment.Name, RequestID: req.RequestID, RequestHash: req.RequestHash,
		TriggerJSON: string(trigger), ActorJSON: string(actor), Traceparent: telemetry.Traceparent(ctx), Scripted: req.Script != "",
		Variant: req.Variant,
	}, now)
	r.Depth, r.Priority = req.Depth, req.Priority
	if cause := req.Cause; cause != nil {
		if r.Depth = cause.Depth + 1; req.Child {
			r.ParentID, r.RootID, r.Awaited = cause.ID, cmp.Or(cause.RootID, cause.ID), req.Awaited
			r.Priority = cmp.Or(req.Priority, cause.Priority)
			r.Tags.Add(cause.Tags.Values)
		}
	}
	if r.Depth > run.MaxDepth {
		return r, fault.New(fault.LimitExceeded, "a chain of %d runs, each started by the one before, led to this one, and that is the limit", run.MaxDepth).
			WithHint("look for workflows that call, schedule or trigger each other in a circle")
	}
	r.Tags.Add(req.Tags)
	if err := tags.Check(r.Tags.Values); err != nil {
		r.Tags = run.Tags{}
		return r, err
	}
	// A run that is refused gets no lane, and so takes no other's place.
	err := req.Version.Signature.CheckInput(w.Slug, req.Input)
	if err == nil {
		err = resolveKeys(r, d, req.input(), req.Immediate)
	}
	setEvaluationApart(r)
	return r, err
}

func (req *Request) input() descriptor.Input {
	if req.decoded.Value == nil {
		req.decoded = descriptor.NewInput(req.Input)
	}
	return req.decoded
}

func resolveKeys(r *run.Run, d *descriptor.Descriptor, input descriptor.Input, immediate bool) (err error) {
	// Each environment has limits of its own, but the two modes that run one at a time span them all.
	mode := d.Concurrency.Mode
	for _, lane := range []struct {
		id    *string
		used  bool
		key   string
		scope []string
	}{
		{&r.Lane, mode == "serial" || mode == "latest_wins", d.Concurrency.Key, nil},
		{&r.Lane, mode == "limited", d.Concurrency.Key, []string{"limited", r.EnvironmentID}},
		{&r.RateLane, d.Rate.Limit > 0, d.Rate.Key, []string{"rate", r.EnvironmentID}},
		{&r.DebounceLane, d.Debounce.Period != "" && !immediate, d.Debounce.Key, []string{"debounce", r.EnvironmentID, fmt.Sprint(r.Scripted)}},
	} {
		if !lane.used {
			continue
		}
		key, err := input.Resolve(lane.key)
		if err != nil {
			return err
		}
		*lane.id = r.WorkflowID + Hash(append(lane.scope, key)...)
	}
	if r.WorkspaceKey, err = input.Resolve(d.Workspace.Key); err == nil {
		r.HasWorkspace = d.Workspace.Persist.All || len(d.Workspace.Persist.Paths) > 0
	}
	return err
}
