package cli

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/markdown"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// maxAgentsNamed is how many agents a refusal lists.
const maxAgentsNamed = 10

// showTranscripts prints the conversations of the agents with an ID, a name or a path, or for "" of all.
func showTranscripts(s *session, runID, agent string) error {
	agents, err := findAgents(s, runID, agent)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush() // So that a failure keeps what came before it.
	if wantsJSON(s.cmd) {
		err = transcriptsAsJSON(s, out, runID, agents)
	} else {
		err = transcriptsAsMarkdown(s, markdown.Page{Out: out}, runID, agents)
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

func transcriptsAsMarkdown(s *session, page markdown.Page, runID string, agents []*runnerv1.Transcript) error {
	for _, agent := range agents {
		page.Agent(agent)
		if err := eachEntry(s, runID, agent, page.Entry); err != nil {
			return err
		}
	}
	return nil
}

// transcriptsAsJSON writes a list of agents, each with its entries, and holds only a page of those at a time.
func transcriptsAsJSON(s *session, out *bufio.Writer, runID string, agents []*runnerv1.Transcript) error {
	fmt.Fprint(out, "[")
	for i, agent := range agents {
		if i > 0 {
			fmt.Fprint(out, ",")
		}
		fmt.Fprint(out, strings.TrimSuffix(show.JSON(agent), "}"), `,"entries":[`)
		separator := ""
		err := eachEntry(s, runID, agent, func(entry *runnerv1.TranscriptEntry) {
			fmt.Fprint(out, separator, show.JSON(entry))
			separator = ","
		})
		if err != nil {
			return err
		}
		fmt.Fprint(out, "]}")
	}
	fmt.Fprintln(out, "]")
	return nil
}

func eachEntry(s *session, runID string, agent *runnerv1.Transcript, each func(*runnerv1.TranscriptEntry)) error {
	for req := (&runnerv1.GetTranscriptRequest{RunId: runID, AgentId: agent.GetAgentId()}); ; {
		page, err := runnerv1.NewTranscriptServiceClient(s.conn).GetTranscript(s.ctx, req)
		for _, entry := range page.GetEntries() {
			each(entry)
		}
		if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
			return err
		}
	}
}

func showRequest(s *session, runID, agent string, number uint32) error {
	if number == 0 {
		return fault.New(fault.Validation, "--request counts from 1")
	}
	agents, err := findAgents(s, runID, agent)
	switch {
	case err != nil:
		return err
	case len(agents) == 0:
		return fault.New(fault.NotFound, "run %s has made no model request", runID)
	case len(agents) > 1:
		return fault.New(fault.Validation, "--request is for one agent, and this could be any of %d: %s", len(agents), nameAgents(agents)).
			WithHint("name one, as in `trestle runs %s --transcript %s --request %d`", runID, agents[0].GetAgentId(), number)
	}
	req := &runnerv1.GetModelRequestRequest{RunId: runID, AgentId: agents[0].GetAgentId(), Number: number}
	sent, err := runnerv1.NewTranscriptServiceClient(s.conn).GetModelRequest(s.ctx, req)
	return result(s.cmd, sent, err, func() error {
		out := bufio.NewWriter(os.Stdout)
		markdown.Page{Out: out}.Request(req.GetAgentId(), number, sent)
		return out.Flush()
	})
}

// findAgents returns the agent with an ID, or else those with that name or path, or for "" all.
func findAgents(s *session, runID, wanted string) ([]*runnerv1.Transcript, error) {
	all, err := listAgents(s, runID)
	if err != nil || wanted == "" {
		return all, err
	}
	if i := slices.IndexFunc(all, func(t *runnerv1.Transcript) bool { return strings.EqualFold(t.GetAgentId(), wanted) }); i >= 0 {
		return all[i : i+1], nil
	}
	named := slices.DeleteFunc(slices.Clone(all), func(t *runnerv1.Transcript) bool { return t.GetAgentName() != wanted && t.GetPath() != wanted })
	if len(named) == 0 {
		return nil, fault.New(fault.NotFound, "run %s has no transcript of an agent %q", runID, wanted).WithHint("it has %s", nameAgents(all))
	}
	return named, nil
}

func listAgents(s *session, runID string) (all []*runnerv1.Transcript, err error) {
	run, err := s.getRun(s.ctx, runID)
	if err != nil {
		return nil, err
	}
	var page *runnerv1.ListTranscriptsResponse
	for page == nil || page.GetNextPageToken() != "" {
		req := &runnerv1.ListTranscriptsRequest{RunId: run.GetId(), PageToken: page.GetNextPageToken()}
		if page, err = runnerv1.NewTranscriptServiceClient(s.conn).ListTranscripts(s.ctx, req); err != nil {
			return nil, err
		}
		all = append(all, page.GetTranscripts()...)
	}
	switch {
	case page.GetTruncated():
		note("The run's transcripts passed their limit of 1 GiB, and what came later was not kept.")
	case len(all) == 0 && run.GetUsage().GetModelCalls() > 0:
		return nil, fault.New(fault.NotFound, "run %s has no transcripts, as it ran on a version of Trestle that kept none", runID).
			WithHint("`trestle runs %s --verbose` shows what its agents said and did", runID)
	case len(all) == 0:
		note("No agent of this run has called a model.")
	}
	return all, nil
}

func nameAgents(agents []*runnerv1.Transcript) string {
	var names []string
	for _, agent := range agents[:min(len(agents), maxAgentsNamed)] {
		name := agent.GetAgentId()
		if agent.GetAgentName() != "" {
			name += fmt.Sprintf(" (%s)", show.Line(agent.GetAgentName()))
		}
		names = append(names, name)
	}
	switch {
	case len(agents) == 0:
		return "none"
	case len(agents) > maxAgentsNamed:
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(agents)-maxAgentsNamed)
	}
	return strings.Join(names, ", ")
}
