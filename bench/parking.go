package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// waiterProgram makes some recorded requests, waits for a person, and makes one more, which says when it went on.
const waiterProgram = `import { humanInput } from "@trestle/sdk";
export default async ({ url, calls }) => {
	for (let i = 0; i < calls; i++) await (await fetch(url + "/before", { method: i % 2 ? "POST" : "GET" })).text();
	await humanInput({ key: "go", prompt: "Go on?", input: { kind: "text" } });
	await fetch(url + "/after?at=" + Date.now());
};`

// parkedPrograms takes many minutes, as each program starts Node twice before it is parked.
func parkedPrograms(b *bench) error {
	return b.with(func(s *server) error {
		if err := s.deploy("waiter", "", waiterProgram); err != nil {
			return err
		}
		return s.parkMany("programs", `{"calls": 0}`)
	}, "--park-after", "0s")
}

// parkedWake times a program from the call that answers it until it goes on, and until its next request has arrived.
func parkedWake(b *bench) error {
	const calls, rounds = 100, 11
	type moments struct{ wentOn, arrived time.Time }
	next := make(chan moments, 1)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if at, err := strconv.ParseInt(r.URL.Query().Get("at"), 10, 64); err == nil {
			next <- moments{wentOn: time.UnixMilli(at + 1), arrived: time.Now()}
		}
		_, _ = fmt.Fprint(w, "ok")
	}))
	defer service.Close()
	return b.with(func(s *server) error {
		if err := s.deploy("waiter", "", waiterProgram); err != nil {
			return err
		}
		var wentOn, arrived []float64
		for range rounds {
			ids, err := s.park(fmt.Sprintf(`{"url": %q, "calls": %d}`, service.URL, calls), 1)
			if err != nil {
				return err
			}
			answer, began := &runnerv1.AnswerGateRequest{RunId: ids[0], Key: "go", Value: new("yes")}, time.Now()
			if _, err := runnerv1.NewGateServiceClient(s.conn).AnswerGate(rpc.WithToken(s.ctx, s.Token), answer); err != nil {
				return err
			}
			select {
			case at := <-next:
				wentOn, arrived = append(wentOn, at.wentOn.Sub(began).Seconds()*1000), append(arrived, at.arrived.Sub(began).Seconds()*1000)
			case <-time.After(time.Minute):
				return errors.New("the program did not go on")
			}
		}
		measure{what: "A parked program with 100 recorded calls, from its answer until it goes on", figure: percentile(wentOn, 50), unit: "ms"}.under(150)
		row("… until its next request has arrived", number(percentile(arrived, 50))+" ms", "", "", "")
		return nil
	}, "--park-after", "0s")
}

// replayAgent times the command that replays a run whose agent wrote and read files.
func replayAgent(b *bench) error {
	const modelCalls = 200
	var replies []string
	for i := range modelCalls - 1 {
		replies = append(replies, []string{
			fmt.Sprintf(`{"toolCalls": [{"name": "write", "input": {"path": "file-%d", "content": "a line of file %[1]d"}}]}`, i),
			fmt.Sprintf(`{"toolCalls": [{"name": "read", "input": {"path": "file-%d"}}]}`, i-1),
			fmt.Sprintf(`{"toolCalls": [{"name": "note", "input": {"number": %d}}]}`, i),
		}[i%3])
	}
	script := `{"version": 1, "agents": [{"replies": [` + strings.Join(replies, ",") + `, {"text": "done"}]}]}`
	return b.with(func(s *server) error {
		err := s.deploy("noter", "", `import fs from "node:fs"; import { agent } from "@trestle/sdk";
			export default async () => {
				const notes = [], note = { name: "note", description: "", inputSchema: {}, execute: ({ number }) => String(notes.push(number)) };
				return [await agent("work", { tools: [note], maxIterations: 300 }), notes, fs.readdirSync(".").length];
			};`)
		if err != nil {
			return err
		}
		resp, err := runnerv1.NewRunServiceClient(s.conn).StartRun(rpc.WithToken(s.ctx, s.Token), &runnerv1.StartRunRequest{Workflow: "noter", ModelScript: script, Wait: true})
		if run := resp.GetRun(); err != nil || run.GetError() != nil || run.GetUsage().GetModelCalls() != modelCalls {
			return fmt.Errorf("the run to replay went wrong: %w", errors.Join(err, errors.New(run.GetError().GetMessage())))
		}
		took, err := medians(7, s.settle, func() error {
			_, err := s.trestle("runs", "replay", resp.GetRun().GetId())
			return err
		})
		if err == nil {
			measure{what: "`trestle runs replay` of a run with 200 model calls", figure: took[0], unit: "ms"}.under(1000)
		}
		return err
	})
}

// parkMany parks 10,000 runs of the workflow "waiter", and reports what they add to the server's memory.
func (s *server) parkMany(what, input string) error {
	const batch = 200
	var warm, now float64
	for started := 0; started < manyParked; started += batch {
		_, err := s.park(input, batch)
		if err != nil {
			return err
		}
		if now, err = megabytes(s.PID(), "RssAnon"); err != nil {
			return err
		} else if started == 0 {
			warm = now
		}
	}
	measure{"Memory with 10,000 waiting " + what, now, "MB", "With 200", warm}.adds(50)
	return nil
}

const manyParked = 10_000

// park starts n runs of the workflow "waiter", and returns them once they are all parked.
func (s *server) park(input string, n int) (ids []string, err error) {
	if err := s.start("waiter", input, n); err != nil {
		return nil, err
	}
	err = until(func() (bool, error) {
		time.Sleep(400 * time.Millisecond)
		runs, err := runnerv1.NewRunServiceClient(s.conn).ListRuns(rpc.WithToken(s.ctx, s.Token), &runnerv1.ListRunsRequest{PageSize: uint32(n)})
		ids = nil
		for _, run := range runs.GetRuns() {
			if run.GetEndTime() != nil {
				return false, fmt.Errorf("a run ended: %s", run.GetError().GetMessage())
			} else if run.GetParked() {
				ids = append(ids, run.GetId())
			}
		}
		return len(ids) == n, err
	})
	return ids, err
}
