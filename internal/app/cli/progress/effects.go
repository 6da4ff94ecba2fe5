package progress

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

// maxEffectsShown keeps a program's many requests and commands from burying its
// other lines. It holds for each effectGroup, so that successes hide no failure.
const maxEffectsShown = 50

// effectGroup is the requests and commands of one attempt that went the same way.
type effectGroup struct {
	attempt uint32
	outcome string
}

func (s *story) request(attempt uint32, r *runnerv1.Request) string {
	result := fmt.Sprint(r.GetStatus())
	if r.GetStatus() == 0 || r.GetError() != "" {
		result = "failed: " + brief(cmp.Or(r.GetError(), "no response"))
	}
	line := show.Line(r.GetMethod()+" "+r.GetHost()) + brief(r.GetPath()) + ": " + result
	failed := r.GetStatus() == 0 || r.GetStatus() >= 400 || r.GetError() != ""
	return s.effect(attempt, line, r.GetDuration(), r.GetReplayed(), failed)
}

func (s *story) command(attempt uint32, c *runnerv1.Command) string {
	line := fmt.Sprintf("$ %s: exit %d", brief(c.GetText()), c.GetExitCode())
	return s.effect(attempt, line, c.GetDuration(), c.GetReplayed(), c.GetExitCode() != 0)
}

func (s *story) effect(attempt uint32, line string, took *durationpb.Duration, replayed, failed bool) string {
	group, remark := effectGroup{attempt, "succeed"}, took.AsDuration().Round(time.Millisecond).String()
	switch {
	case replayed:
		group.outcome, remark = "are replayed", "replayed"
	case failed:
		group.outcome = "fail"
	}
	if s.effects == nil {
		s.effects = map[effectGroup]int{}
	}
	s.effects[group]++
	switch count := s.effects[group]; {
	case s.Verbose || count <= maxEffectsShown:
		return line + " (" + remark + ")"
	case count == maxEffectsShown+1:
		return "Note: Further requests and commands that " + group.outcome + " are shown only with --verbose."
	}
	return ""
}
