package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// load is users who start runs, follow them and answer them. They repeat a call
// that fails with UNAVAILABLE, as the manual says to, and no other.
type load struct {
	*client
	ctx     context.Context
	conn    *grpc.ClientConn
	runs    runnerv1.RunServiceClient
	web     *http.Client
	hookKey string
	slugs   map[string]string

	// These belong to the test's own goroutine.
	random  *rand.Rand
	deck    []workload
	all     []*driven
	started int
	// harsh is set once faults may strike, and not only restarts.
	harsh bool

	users         sync.WaitGroup
	open, resumed atomic.Int64
}

// driven is one run, as its user saw it.
type driven struct {
	workload
	n, lane  int
	harsh    bool
	underWay chan struct{}
	// The rest may be read once done is closed.
	done   chan struct{}
	id     string
	events []*runnerv1.Event
	run    *runnerv1.Run
}

func (d *driven) String() string { return fmt.Sprintf("run %d (%s, %s)", d.n, d.name, d.id) }

func newLoad(c *client, random *rand.Rand) *load {
	_, conn := c.api()
	l := &load{
		client: c, ctx: rpc.WithToken(c.t.Context(), c.Token), conn: conn, runs: runnerv1.NewRunServiceClient(conn),
		web: c.httpClient(), hookKey: c.ok("webhooks", "create", "chaos"), slugs: map[string]string{}, random: random,
	}
	c.t.Cleanup(l.users.Wait)
	c.ok("secrets", "set", "CHAOS", "--value", chaosSecret)
	m := newModel(c.t, fakemodel.Anthropic, countingModel)
	for _, w := range workloads {
		l.slugs[w.name] = w.deploy(c, m)
	}
	return l
}

// startSome deals runs from a shuffled deck. The first deck has one of each workload.
func (l *load) startSome(n int) {
	for range n {
		if len(l.deck) == 0 {
			for _, w := range workloads {
				l.deck = append(l.deck, slices.Repeat([]workload{w}, min(w.weight, 1+l.started))...)
			}
			l.random.Shuffle(len(l.deck), func(i, j int) { l.deck[i], l.deck[j] = l.deck[j], l.deck[i] })
		}
		l.begin(l.deck[0], l.random.IntN(chaosLanes))
		l.deck = l.deck[1:]
	}
}

// contend starts two runs in one lane, which the deck seldom does.
func (l *load) contend() {
	lane := l.random.IntN(chaosLanes)
	l.begin(workloadNamed("ledger"), lane)
	l.begin(workloadNamed("ledger"), lane)
}

// crowd starts more runs at once than their limits let go.
func (l *load) crowd() {
	for range chaosRate + 1 {
		l.begin(workloadNamed("limited"), 0)
	}
}

// underWay starts a run of each workload, and returns once all have begun their work.
func (l *load) underWay(names ...string) {
	var cues []*driven
	for _, name := range names {
		cues = append(cues, l.begin(workloadNamed(name), l.random.IntN(chaosLanes)))
	}
	for _, d := range cues {
		select {
		case <-d.underWay:
		case <-d.done:
		case <-time.After(patience):
			l.stuck()
		}
	}
}

// drain returns once no more than so many runs are open.
func (l *load) drain(most int) {
	for deadline := time.Now().Add(patience); l.open.Load() > int64(most); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.stuck()
		}
	}
}

func (l *load) stuck() {
	for _, r := range l.listRuns() {
		if r.GetEndTime() == nil {
			l.t.Errorf("a run has not ended: %v\n%s", r, kinds(l.events(r.GetId())))
		}
	}
	l.t.Fatalf("gave up waiting for %d runs", l.open.Load())
}

func (l *load) begin(w workload, lane int) *driven {
	l.started++
	d := &driven{workload: w, n: l.started, lane: lane, harsh: l.harsh, underWay: make(chan struct{}), done: make(chan struct{})}
	l.all = append(l.all, d)
	l.open.Add(1)
	l.users.Go(func() {
		defer l.open.Add(-1)
		defer close(d.done)
		if err := l.drive(d); err != nil && l.ctx.Err() == nil {
			l.t.Errorf("%s: %s: %v", d, fault.From(err).Code, err)
		}
	})
	return d
}

func (l *load) drive(d *driven) error {
	input := fmt.Sprintf(`{"n": %d, "lane": "%d", "child": %q}`, d.n, d.lane, l.slugs["noop"])
	err := rpc.Retry(l.ctx, func() (err error) {
		if d.name == "hook" {
			d.id, err = l.post(input, fmt.Sprint(d.n))
			return err
		}
		resp, err := l.runs.StartRun(l.ctx, &runnerv1.StartRunRequest{Workflow: l.slugs[d.name], InputJson: input, RequestId: fmt.Sprint(d.n)})
		d.id = resp.GetRun().GetId()
		return err
	})
	if err != nil {
		return fmt.Errorf("starting: %w", err)
	}
	announce := sync.OnceFunc(func() { close(d.underWay) })
	streams := 0
	err = rpc.Retry(l.ctx, func() error {
		var after int64
		if len(d.events) > 0 {
			after = d.events[len(d.events)-1].GetCursor()
		}
		stream, err := l.runs.StreamEvents(l.ctx, &runnerv1.StreamEventsRequest{RunId: d.id, AfterCursor: after, Channels: allChannels, Follow: true})
		for fresh := true; err == nil; {
			var batch *runnerv1.StreamEventsResponse
			batch, err = stream.Recv()
			if err == nil && fresh {
				fresh, streams = false, streams+1
			}
			for _, e := range batch.GetEvents() {
				if d.events = append(d.events, e); e.GetProgramOutput().GetText() == underWayLine {
					announce()
				}
				err = errors.Join(err, l.react(d, e))
			}
		}
		return err
	})
	if l.resumed.Add(int64(max(streams-1, 0))); !errors.Is(err, io.EOF) {
		return fmt.Errorf("following: %w", err)
	}
	return rpc.Retry(l.ctx, func() error {
		resp, err := l.runs.GetRun(l.ctx, &runnerv1.GetRunRequest{Id: d.id})
		d.run = resp.GetRun()
		return err
	})
}

// asksToRetry reports whether a flow asks what to do about a tool that a fault cut off.
func asksToRetry(e *runnerv1.Event) bool {
	return strings.Contains(e.GetHumanInputRequested().GetPrompt(), "was cut off")
}

// react answers a question, or cancels a run that is there to be cancelled.
func (l *load) react(d *driven, e *runnerv1.Event) error {
	err := rpc.Retry(l.ctx, func() (err error) {
		if asked := e.GetHumanInputRequested(); asked != nil {
			answer := fmt.Sprint("answer ", d.n)
			if asksToRetry(e) {
				answer = "retry"
			}
			_, err = runnerv1.NewGateServiceClient(l.conn).AnswerGate(l.ctx, &runnerv1.AnswerGateRequest{RunId: d.id, Key: asked.GetRequestId(), Value: &answer})
		} else if d.name == "cancel" && e.GetProgramOutput() != nil {
			_, err = l.runs.CancelRun(l.ctx, &runnerv1.CancelRunRequest{Id: d.id})
		}
		return err
	})
	if fault.Is(err, fault.Conflict) { // An earlier try got through, or the run has ended. Its result will tell.
		return nil
	}
	return err
}

// post delivers a webhook, and returns the ID of its run.
func (l *load) post(body, key string) (string, error) {
	req, err := http.NewRequestWithContext(l.ctx, http.MethodPost, l.URL+"/hooks/chaos", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + l.hookKey}, "Idempotency-Key": {key}, "Content-Type": {"application/json"}}
	var answer []byte
	resp, err := l.web.Do(req)
	if err == nil {
		defer resp.Body.Close()
		answer, err = io.ReadAll(resp.Body)
	}
	if err != nil || resp.StatusCode == http.StatusServiceUnavailable {
		return "", fault.New(fault.Unavailable, "%v %s", err, answer)
	}
	var accepted struct{ Runs []struct{ ID string } }
	if json.Unmarshal(answer, &accepted) != nil || len(accepted.Runs) != 1 {
		return "", fmt.Errorf("the webhook answered %s: %s", resp.Status, answer)
	}
	return accepted.Runs[0].ID, nil
}

// insist repeats a call through the last moments of an outage.
func insist[Req, Resp any](l *load, call func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req) (resp Resp) {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.ctx, patience)
	defer cancel()
	must(l.t, rpc.Retry(ctx, func() (err error) {
		resp, err = call(ctx, req)
		return err
	}))
	return resp
}

func (l *load) listRuns() (all []*runnerv1.Run) {
	for req := (&runnerv1.ListRunsRequest{PageSize: 1000}); ; {
		page := insist(l, l.runs.ListRuns, req)
		if all, req.PageToken = append(all, page.GetRuns()...), page.GetNextPageToken(); req.PageToken == "" {
			return all
		}
	}
}
