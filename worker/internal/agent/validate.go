package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/llm/structured"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
)

// maxCachedSchemaBytes bounds the text of the tools' schemas that an attempt keeps compiled.
const maxCachedSchemaBytes = 4 << 20

// inputSchemas compiles each schema once for all the agents that have its tool.
type inputSchemas struct {
	mu sync.Mutex
	// compiled holds nil for a schema that cannot be compiled.
	compiled map[string]*structured.Schema
	bytes    int
}

// compile fails only the first time that it meets a bad schema, and then gives nil.
func (s *inputSchemas) compile(text string) (*structured.Schema, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if schema, known := s.compiled[text]; known {
		return schema, nil
	}
	if s.bytes += len(text); s.compiled == nil || s.bytes > maxCachedSchemaBytes {
		s.compiled, s.bytes = map[string]*structured.Schema{}, len(text)
	}
	schema, err := structured.Compile(text)
	s.compiled[text] = schema
	return schema, err
}

// validateInput refuses the call of an inline tool whose arguments do not fit its schema.
func (a *Agent) validateInput(ctx context.Context, c *toolcall.Call) error {
	name, input := c.Tool.Name, string(c.Input)
	if !c.Tool.Inline || !jsonvalue.IsObject(input) { // The tool itself refuses what is no object.
		return nil
	}
	if slices.ContainsFunc(a.call.GetTools(), func(t *hostv1.InlineTool) bool { return t.GetName() == name && t.GetHasValidator() }) {
		// The program validates as it runs the tool. That is too late only if a person is asked first.
		if a.call.GetApproval()[name] == hostv1.Approval_APPROVAL_UNSPECIFIED {
			return nil
		}
		result, err := a.inline(ctx, &hostv1.ToolCall{Validate: true, Name: name, InputJson: input, Scope: c.Record.Scope("validate")})()
		if result.GetIsError() {
			return failure.New(programErrors.Failed, "%s", result.GetText())
		}
		return err
	}
	schema, err := a.team.inputSchemas.compile(c.Tool.InputSchema)
	if err != nil {
		a.team.Emit(report.Notice("INPUT_NOT_VALIDATED", "The arguments of the tool %s are not validated, as %s. Fix its inputSchema.", name, fault.From(err).Message))
	}
	if schema == nil {
		return nil
	}
	if misfit := schema.Check(input); misfit != nil {
		return failure.New(programErrors.Failed, "the tool did not run, and its input is refused, as %v", misfit)
	}
	return nil
}

// validateAnswer has the program's validator judge an answer. It
// drops one that is rejected, and the model gets one correction in all, as agentloop gives it.
func (a *Agent) validateAnswer(ctx context.Context) error {
	answer := a.answer
	if !a.call.GetHasValidator() || answer == nil {
		return nil
	}
	a.answer = nil
	result, err := a.inline(ctx, &hostv1.ToolCall{Validate: true, InputJson: answer.GetValueJson(), Scope: a.log.Entry.Scope("validate", answer.GetValueJson())})()
	if err != nil {
		return err
	}
	if !result.GetIsError() {
		a.answer = answer
		return nil
	}
	problem := fmt.Sprintf("%.2000s", a.team.Mask.Text(result.GetText()))
	if slices.ContainsFunc(a.transcript[1:], isRejection) {
		return fault.New(fault.Validation, "the agent's answer was rejected even after a correction: %s", problem).
			WithHint("loosen the schema, or explain its fields in the prompt")
	}
	a.Tell(structured.Rejection(a.call.GetSchemaJson(), problem))
	a.log.AddStep(ctx, &journalv1.Record{Kind: &journalv1.Record_Message{Message: a.last()}})
	return nil
}

func isRejection(m *agentloopv1.Message) bool {
	return m.GetRole() == agentloopv1.Role_ROLE_USER && len(m.GetBlocks()) > 0 && structured.IsRejection(m.GetBlocks()[0].GetText())
}
