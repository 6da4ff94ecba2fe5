package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
)

// checkApproval refuses a name that is no tool of the agent's, since its author would count on being asked.
func (a *Agent) checkApproval() error {
	for _, name := range slices.Sorted(maps.Keys(a.call.GetApproval())) {
		if a.tools.Find(name) == nil {
			return fault.New(fault.Validation, "approval names %q, which is not one of the agent's tools", name).
				WithHint("its tools are: %s", cmp.Or(strings.Join(a.tools.Names(), ", "), "none"))
		}
	}
	return nil
}

// wantsApproval returns what the option approval has a person asked before a call, or "".
func (a *Agent) wantsApproval(ctx context.Context, c *toolcall.Call) (string, error) {
	name, approval := c.Tool.Name, a.call.GetApproval()
	when, named := approval[name]
	// Code can start any command, so it needs approval wherever bash may.
	if name == "run_code" && !named && approval["bash"] != hostv1.Approval_APPROVAL_UNSPECIFIED {
		when = hostv1.Approval_APPROVAL_ALWAYS
	}
	usual := fmt.Sprintf("May %s call %s?", cmp.Or(a.Name, "the agent"), name)
	switch {
	case when == hostv1.Approval_APPROVAL_UNSPECIFIED:
		return "", nil
	case when == hostv1.Approval_APPROVAL_ALWAYS || !jsonvalue.IsObject(string(c.Input)):
		return usual, nil
	}
	result, err := a.inline(ctx, &hostv1.ToolCall{Approval: name, InputJson: string(c.Input), Scope: c.Record.Scope("approval")})()
	switch text := result.GetText(); {
	case err != nil:
		return "", err
	case result.GetIsError():
		return "", failure.New("TOOL_ERROR", "the call did not run, as the function that decides on its approval failed: %s", text)
	case text == "false":
		return "", nil
	case text == "true":
		return usual, nil
	default:
		return cmp.Or(jsonvalue.Text(json.RawMessage(text)), usual), nil
	}
}
