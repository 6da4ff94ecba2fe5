package e2e

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// poll waits until reached says so, and outlasts a server that is away. It asks
// the API, because a command in a loop would take a whole core from the other tests.
func (c *client) poll(what string, reached func(context.Context, *grpc.ClientConn) (bool, error)) {
	c.t.Helper()
	ctx, conn := c.api()
	defer conn.Close()
	eventually(c.t, what, func() (done bool) {
		err := rpc.Retry(ctx, func() (err error) {
			done, err = reached(ctx, conn)
			return err
		})
		if err != nil {
			c.t.Fatalf("waiting until %s: %v", what, err)
		}
		return done
	})
}

// await returns a run once it has ended, as `trestle runs ID --json` would print it.
func (c *client) await(id string) run {
	c.t.Helper()
	var ended *runnerv1.Run
	c.poll("the run "+id+" has ended", func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		resp, err := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: id, Wait: true})
		ended = resp.GetRun()
		return true, err
	})
	return decode[run](c.t, show.JSON(ended))
}

// awaitRun waits for a state of a run, which must not end before it.
func (c *client) awaitRun(id, what string, reached func(*runnerv1.Run) bool) {
	c.t.Helper()
	c.poll(what, func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		resp, err := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: id})
		if err != nil {
			return false, err
		}
		if reached(resp.GetRun()) {
			return true, nil
		}
		return false, stillOpen(resp.GetRun())
	})
}

func stillOpen(r *runnerv1.Run) error {
	if r.GetEndTime() != nil {
		return fmt.Errorf("the run ended first: %v", r)
	}
	return nil
}

func statusOf(r *runnerv1.Run) string {
	return strings.ToLower(strings.TrimPrefix(r.GetStatus().String(), "RUN_STATUS_"))
}

func (c *client) awaitStatus(id, status string) {
	c.t.Helper()
	c.awaitRun(id, "the run is "+status, func(r *runnerv1.Run) bool { return statusOf(r) == status })
}

// awaitGate returns a run's open question once one has the key. An empty key stands for any.
func (c *client) awaitGate(id, key string) gate {
	c.t.Helper()
	var found gate
	c.poll("the run asks "+key, func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		open, err := runnerv1.NewGateServiceClient(conn).ListGates(ctx, &runnerv1.ListGatesRequest{RunId: id})
		if err != nil {
			return false, err
		}
		for _, g := range open.GetGates() {
			if key == "" || g.GetKey() == key {
				found = gate{ID: g.GetId(), RunID: g.GetRunId(), Key: g.GetKey(), Prompt: g.GetPrompt(), Input: []byte(g.GetInputJson())}
				return true, nil
			}
		}
		resp, err := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: id})
		if err != nil {
			return false, err
		}
		return false, stillOpen(resp.GetRun())
	})
	return found
}

// nthRun waits for a workflow's nth run, from 1, to end.
func (c *client) nthRun(slug string, n int) run {
	c.t.Helper()
	var newestFirst []*runnerv1.Run
	c.poll(fmt.Sprintf("%s has %d runs", slug, n), func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		resp, err := runnerv1.NewRunServiceClient(conn).ListRuns(ctx, &runnerv1.ListRunsRequest{Workflow: slug, PageSize: 1000})
		newestFirst = resp.GetRuns()
		return len(newestFirst) >= n, err
	})
	return c.await(newestFirst[len(newestFirst)-n].GetId())
}

func (c *client) awaitWorkers(what string, reached func([]*runnerv1.Worker) bool) {
	c.t.Helper()
	c.poll(what, func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		resp, err := runnerv1.NewWorkerServiceClient(conn).ListWorkers(ctx, new(runnerv1.ListWorkersRequest))
		return reached(resp.GetWorkers()), err
	})
}

// awaitParked returns once no worker holds the waiting run.
func (c *client) awaitParked(id, status string) {
	c.t.Helper()
	c.awaitRun(id, "the run is parked, and "+status, func(r *runnerv1.Run) bool { return r.GetParked() && statusOf(r) == status })
}
