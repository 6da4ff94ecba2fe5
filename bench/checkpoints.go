package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// checkoutProgram fills its workspace, and returns median times in milliseconds.
// It measures inside steps and tools, whose clock is never a recorded one.
const checkoutProgram = `import fs from "node:fs";
import { agent, step } from "@trestle/sdk";
const median = (all) => all.sort((a, b) => a - b)[all.length >> 1];
const now = () => Number(process.hrtime.bigint()) / 1e6;
async function steps(name, count, work) {
	const starts = [];
	for (let i = 0; i <= count; i++) await step(name + i, () => { starts.push(now()); work(i); });
	return median(starts.slice(1).map((at, i) => at - starts[i]));
}
export default async ({ files, steps: count, agents }) => {
	for (let i = 0; i < files; i++) {
		const dir = "tree/" + Math.floor(i / 1000) + "/" + Math.floor(i / 20) % 50;
		if (i % 20 === 0) fs.mkdirSync(dir, { recursive: true });
		fs.writeFileSync(dir + "/" + i + ".js", "export default " + i + ";\n");
	}
	fs.mkdirSync("tree/0/0", { recursive: true });
	const idle = await steps("idle", count, () => {});
	const write = await steps("write", count, (i) => fs.writeFileSync("tree/0/0/two", String(10 + i % 90)));
	const edits = [];
	for (let i = 0; i < agents; i++) {
		const began = await step("began" + i, now);
		await agent("edit " + i, { maxIterations: 40 });
		edits.push(await step("ended" + i, now) - began);
	}
	if (agents > 0 && fs.readFileSync("tree/0/0/edited", "utf8") !== "turn 29") throw new Error("the agent did not edit");
	return { idle, write, agent: median(edits.slice(1)) }; // The first agent stores the first checkpoint.
};`

const (
	checkoutSteps = 200
	editingAgents = 6
)

// checkout is what one run beside some files measured.
type checkout struct {
	Idle, Write, Agent float64
	// stored is the kilobytes that the run added to the bucket, for each step that wrote.
	stored float64
}

// editingScript has each agent write a file, and edit it 29 times.
func editingScript(agents int) string {
	replies := []string{`{"toolCalls": [{"name": "write", "input": {"path": "tree/0/0/edited", "content": "turn 0"}}]}`}
	for turn := range 29 {
		replies = append(replies, fmt.Sprintf(
			`{"toolCalls": [{"name": "edit", "input": {"path": "tree/0/0/edited", "old_string": "turn %d", "new_string": "turn %d"}}]}`, turn, turn+1))
	}
	agent := `{"replies": [` + strings.Join(replies, ",") + `, {"text": "done"}]}`
	return `{"version": 1, "agents": [` + strings.Repeat(agent+",", agents) + agent + `]}`
}

func (s *server) beside(files, agents int) (c checkout, err error) {
	began := time.Now()
	resp, err := runnerv1.NewRunServiceClient(s.conn).StartRun(rpc.WithToken(s.ctx, s.Token), &runnerv1.StartRunRequest{
		Workflow: "checkout", ModelScript: editingScript(agents), Wait: true,
		InputJson: fmt.Sprintf(`{"files": %d, "steps": %d, "agents": %d}`, files, checkoutSteps, agents),
	})
	if err != nil {
		return c, err
	}
	if json.Unmarshal([]byte(resp.GetRun().GetOutputJson()), &c) != nil {
		return c, fmt.Errorf("the run beside %d files did not complete: %v", files, resp.GetRun().GetError())
	}
	objects, err := filepath.Glob(s.path("data/blobs/orgs/*/snapshots/*"))
	for _, name := range objects {
		if info, err := os.Stat(name); err == nil && info.ModTime().After(began) {
			c.stored += float64(info.Size()) / 1e3 / (checkoutSteps + 1)
		}
	}
	if err == nil && c.stored == 0 {
		err = errors.New("no checkpoint was stored")
	}
	return c, errors.Join(err, s.settle())
}

// withCheckout has a server that sweeps no checkpoint away before it is weighed.
func (b *bench) withCheckout(do func(*server) error) error {
	return b.with(func(s *server) error {
		if err := s.deploy("checkout", "", checkoutProgram); err != nil {
			return err
		}
		return do(s)
	}, "--sweep-interval=1h")
}

func checkpointSteps(b *bench) error {
	return b.withCheckout(func(s *server) error {
		for _, files := range []int{40_000, 400_000} {
			empty, err := s.beside(0, 0)
			if err != nil {
				return err
			}
			full, err := s.beside(files, 0)
			if err != nil {
				return err
			}
			const floor = "In an empty workspace"
			measure{"A step that touches no file, beside " + count(files) + " files", full.Idle, "ms", floor, empty.Idle}.atMost(2)
			measure{"A step that writes 2 bytes there", full.Write, "ms", floor, empty.Write}.under(25)
			measure{"Stored by that step", full.stored, "kB", floor, empty.stored}.under(20)
		}
		return nil
	})
}

func checkpointAgent(b *bench) error {
	return b.withCheckout(func(s *server) error {
		empty, err := s.beside(0, editingAgents)
		if err != nil {
			return err
		}
		full, err := s.beside(40_000, editingAgents)
		if err == nil {
			measure{"A 30-call editing agent beside 40,000 files", full.Agent, "ms", "In an empty workspace", empty.Agent}.atMost(1.5)
		}
		return err
	})
}
