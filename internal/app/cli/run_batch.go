package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	batchCalls = 8
	// batchPatience is how long one call is repeated while the server is away, or its queue is full.
	batchPatience    = 2 * time.Minute
	maxRefusalsShown = 20
)

// runBatch does one thing to all the runs that a filter finds.
type runBatch struct {
	runFilter
	yes bool
	// verb and past say what is done, as "cancel" and "Cancelled".
	verb, past string

	mu      sync.Mutex
	Matched int `json:"matched"`
	Done    int `json:"done"`
	// Retries holds each new run's ID by that of the failed one.
	Retries map[string]string `json:"retries,omitempty"`
	// Refused holds the reason by the run's ID.
	Refused map[string]string `json:"refused,omitempty"`
	Error   json.RawMessage   `json:"error,omitempty"`
}

func (b *runBatch) bind(cmd *cobra.Command) {
	b.runFilter.bind(cmd)
	cmd.Flags().BoolVarP(&b.yes, "yes", "y", false, "go ahead with every run that the filters find; without it they are only counted")
}

// wanted reports whether the command has filters, and not a run's ID.
func (b *runBatch) wanted(cmd *cobra.Command, args []string) (bool, error) {
	filter := firstSet(cmd, filterFlags)
	switch {
	case len(args) > 0 && filter != "":
		return false, fault.New(fault.Validation, "--%s picks runs, and so does not go with a run's ID", filter).WithHint("leave out one of them")
	case len(args) == 0 && filter == "":
		return false, fault.New(fault.Validation, "RUN is missing").WithHint("give a run's ID, or a filter such as --tag order=4711")
	}
	for _, name := range filterFlags {
		// As from a script's variable that is not set. It would match every run.
		if flag := cmd.Flags().Lookup(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
			return false, fault.New(fault.Validation, "--%s is empty", name).WithHint("give it a value, or leave it out")
		}
	}
	return len(args) == 0, nil
}

// find lists the runs before any is touched, so that none which starts meanwhile is.
//
// Queued runs come first, or they would start as others end. Then come the oldest,
// so that a parent is cancelled before it can fail for the lack of its child.
func (b *runBatch) find(s *session, req *runnerv1.ListRunsRequest) (ids []string, newest time.Time, _ error) {
	var queued, others []string
	for req.PageSize = 1000; ; {
		var resp *runnerv1.ListRunsResponse
		err := patiently(s.ctx, func() (err error) {
			resp, err = runnerv1.NewRunServiceClient(s.conn).ListRuns(s.ctx, req)
			return err
		}, fault.RateLimit)
		if err != nil {
			return nil, newest, err
		}
		for _, r := range resp.GetRuns() {
			if r.GetStatus() == runnerv1.RunStatus_RUN_STATUS_QUEUED && r.GetParentRunId() == "" {
				queued = append(queued, r.GetId())
			} else {
				others = append(others, r.GetId())
			}
			if created := r.GetCreateTime().AsTime(); created.After(newest) {
				newest = created
			}
		}
		if req.PageToken = resp.GetNextPageToken(); req.GetPageToken() == "" {
			slices.Reverse(others)
			return append(queued, others...), newest, nil
		}
	}
}

// run counts the runs, and with --yes calls do for each. do must be safe to repeat, and returns the ID of any new run.
func (b *runBatch) run(s *session, req *runnerv1.ListRunsRequest, do func(ctx context.Context, id string) (string, error)) error {
	ids, newest, err := b.find(s, req)
	if err != nil {
		return err
	}
	b.Matched, b.Retries, b.Refused = len(ids), map[string]string{}, map[string]string{}
	switch {
	case len(ids) == 0:
		note("There is no such run to %s.", b.verb)
		b.hint(s)
	case !b.yes:
		err = fault.New(fault.Validation, "this would %s %s", b.verb, countRuns(len(ids))).
			WithHint("add --yes to go ahead, with --until %s to leave out any that start from now on", newest.Add(time.Microsecond).Format(time.RFC3339Nano))
	default:
		note("Found %s to %s.", countRuns(len(ids)), b.verb)
		err = b.each(s, ids, do)
		note("%s %s of %s.", b.past, humanize.Comma(int64(b.Done)), countRuns(len(ids)))
	}
	if err == nil && len(b.Refused) > 0 {
		err = fault.New(fault.Conflict, "the server refused to %s %s", b.verb, countRuns(len(b.Refused))).
			WithHint("repeat the command to try those again; --json lists them all")
	}
	if wantsJSON(s.cmd) {
		return b.printJSON(s, err)
	}
	return err
}

// printJSON puts any failure beside the counts, so that a script reads one object.
func (b *runBatch) printJSON(s *session, failure error) error {
	if failure != nil {
		why := fault.From(failure).Proto()
		show.Error(os.Stderr, "error", why)
		b.Error = json.RawMessage(show.JSON(why))
	}
	switch err := json.NewEncoder(os.Stdout).Encode(b); {
	case err != nil || failure == nil:
		return err
	case s.ctx.Err() != nil:
		return exitInterrupted
	}
	return exitFailed
}

func (b *runBatch) each(s *session, ids []string, do func(context.Context, string) (string, error)) error {
	calls, ctx := errgroup.WithContext(s.ctx)
	calls.SetLimit(batchCalls)
	for _, id := range ids {
		if ctx.Err() != nil {
			break
		}
		calls.Go(func() error {
			var created string
			err := patiently(ctx, func() (err error) {
				created, err = do(ctx, id)
				return err
			}, fault.RateLimit, fault.Unavailable)
			if err != nil && (ctx.Err() != nil || slices.Contains([]string{fault.RateLimit, fault.Unavailable, fault.Unauthorized}, fault.From(err).Code)) {
				return fault.From(err).WithHint("repeat the command to go on with the rest")
			}
			b.tally(s, id, created, err)
			return nil
		})
	}
	return cmp.Or(calls.Wait(), s.ctx.Err())
}

func (b *runBatch) tally(s *session, id, created string, refusal error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case errors.Is(refusal, errEndedMeanwhile):
		return
	case refusal != nil:
		b.Refused[id] = fault.From(refusal).Message
		if len(b.Refused) <= maxRefusalsShown {
			note("Run %s: %s", id, show.Line(b.Refused[id]))
		}
		return
	case created != "":
		b.Retries[id] = created
		if !wantsJSON(s.cmd) {
			fmt.Println(created)
		}
	}
	b.Done++
	if b.Done%10_000 == 0 && b.Done < b.Matched {
		note("%s %s so far.", b.past, countRuns(b.Done))
	}
}

// errEndedMeanwhile is no refusal: the run has ended by itself since it was counted.
var errEndedMeanwhile = errors.New("the run has ended")

// patiently repeats a call while it fails with one of some codes.
func patiently(ctx context.Context, call func() error, codes ...string) error {
	for giveUp := time.Now().Add(batchPatience); ; {
		err := call()
		if err == nil || !slices.Contains(codes, fault.From(err).Code) || time.Now().After(giveUp) || !chore.Pause(ctx, time.Second/4) {
			return err
		}
	}
}

func countRuns(n int) string {
	if n == 1 {
		return "1 run"
	}
	return humanize.Comma(int64(n)) + " runs"
}

func (b *runBatch) cancel(s *session) error {
	req, err := b.request()
	if err != nil {
		return err
	}
	req.Open = true
	return b.run(s, req, func(ctx context.Context, id string) (string, error) {
		_, err := runnerv1.NewRunServiceClient(s.conn).CancelRun(ctx, &runnerv1.CancelRunRequest{Id: id})
		if fault.Is(err, fault.Conflict) {
			return "", errEndedMeanwhile
		}
		return "", err
	})
}

func (b *runBatch) retry(s *session, latest bool) error {
	if flag := firstSet(s.cmd, []string{"request-id", "verbose"}); flag != "" {
		return fault.New(fault.Validation, "--%s is for one run", flag).WithHint("leave it out, or give a run's ID in place of the filters")
	}
	req, err := b.request()
	if err != nil {
		return err
	}
	req.Retryable = true
	err = b.run(s, req, func(ctx context.Context, id string) (string, error) {
		// The request ID keeps two commands that run at once from each making a retry.
		resp, err := runnerv1.NewRunServiceClient(s.conn).RetryRun(ctx, &runnerv1.RetryRunRequest{Id: id, Latest: latest, RequestId: "retry of " + id})
		return resp.GetRun().GetId(), err
	})
	if s.own != nil && b.Done > 0 {
		note("No server is running, so the new runs stay queued until `trestle dev` starts.")
	}
	return err
}
