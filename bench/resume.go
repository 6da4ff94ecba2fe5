package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// resumeProgram exits at its agent's last tool call, and returns how long it
// then took to get back there. It reads the clock in steps, where that is never replayed.
const resumeProgram = `import fs from "node:fs";
import { agent, step } from "@trestle/sdk";
export default async (files, { attempt }) => {
	let took;
	const stop = { name: "stop", description: "", inputSchema: {}, effects: "read", async execute() {
		const at = await step("at", () => Date.now());
		if (attempt === 1) process.exit(1);
		took = await step("took", () => Date.now() - at);
	} };
	await agent("work", { tools: [stop], maxIterations: 2 * files + 10 });
	if (attempt !== 2 || fs.readdirSync(".").length !== files) throw new Error("the agent's files are not back");
	return took;
};`

func resumeAgents(b *bench) error { return errors.Join(b.resumeAgent(200), b.resumeAgent(2000)) }

// resumeAgent times an agent from its program's crash to its next tool call.
func (b *bench) resumeAgent(steps int) error {
	var replies []string
	for i := range steps / 2 {
		replies = append(replies,
			fmt.Sprintf(`{"toolCalls": [{"name": "write", "input": {"path": "file-%d", "content": %q}}]}`, i, strings.Repeat(fmt.Sprintln("line of file", i), 25_000/steps*2)),
			fmt.Sprintf(`{"toolCalls": [{"name": "read", "input": {"path": "file-%d"}}]}`, i))
	}
	script := `{"version": 1, "agents": [{"replies": [` + strings.Join(replies, ",") + `, {"toolCalls": [{"name": "stop", "input": {}}]}, {"text": "done"}]}]}`
	return b.with(func(s *server) error {
		if err := s.deploy("resume", "", resumeProgram); err != nil {
			return err
		}
		var slowest float64
		for range 3 {
			resp, err := runnerv1.NewRunServiceClient(s.conn).StartRun(rpc.WithToken(s.ctx, s.Token),
				&runnerv1.StartRunRequest{Workflow: "resume", InputJson: fmt.Sprint(steps / 2), ModelScript: script, Wait: true})
			if err != nil {
				return err
			}
			var took float64
			if run := resp.GetRun(); json.Unmarshal([]byte(run.GetOutputJson()), &took) != nil || int(run.GetUsage().GetModelCalls()) != steps+2 {
				return fmt.Errorf("the run did not resume: %d model calls, %v", run.GetUsage().GetModelCalls(), run.GetError())
			}
			slowest = max(slowest, took)
		}
		measure{what: fmt.Sprintf("A %s-step agent, from a crash to its next tool call", count(steps)), figure: slowest, unit: "ms"}.under(1000)
		return nil
	})
}
