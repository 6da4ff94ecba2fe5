package question

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Client is the assignee that stands for whoever holds a client token for the run.
const Client = "client"

// ForClient reports whether a client token may see and answer a question. Only a workflow's
// own code names assignees, so that never holds for a budget's, a policy's or a recovery's.
func ForClient(g *runnerv1.Gate) bool { return slices.Contains(g.GetAssignees(), Client) }

var assigneeSyntax = regexp.MustCompile(
	`^(client|role:(owner|admin|member|viewer)|user:([0-9A-Za-z]{26}|[^@\s<>,[:cntrl:]]+@[^@\s<>,[:cntrl:]]+)|group:\S([^[:cntrl:]]*\S)?)$`)

// CheckAssignees fails with a VALIDATION error.
func CheckAssignees(assignees []string) error {
	for _, assignee := range assignees {
		if !assigneeSyntax.MatchString(assignee) {
			return fault.New(fault.Validation, "the question's assignees have %q, which names nobody", assignee).
				WithHint(`write "user:EMAIL", "user:" and a key's ID, "group:NAME", "client", or "role:" and owner, admin, member or viewer`)
		}
	}
	return nil
}

// IsAssignee reports whether one of some valid assignees names a key or a person.
func IsAssignee(assignees []string, who *authv1.KeyHolder) bool {
	return slices.ContainsFunc(assignees, func(assignee string) bool {
		switch kind, name, _ := strings.Cut(assignee, ":"); kind {
		case Client: // A member could make a client token.
			return who.GetRole() >= apiv1.Role_ROLE_MEMBER
		case "role":
			return int32(who.GetRole()) >= apiv1.Role_value["ROLE_"+strings.ToUpper(name)]
		case "group":
			return slices.Contains(who.GetGroups(), name)
		default:
			return strings.ToUpper(name) == who.GetId() || strings.ToLower(name) == who.GetEmail()
		}
	})
}

// Audience says who may answer a question. It is empty if any member may.
func Audience(g *runnerv1.Gate) string {
	who := strings.Join(g.GetAssignees(), " or ")
	if g.GetExcludeStarter() {
		return cmp.Or(who, "any member") + ", but not whoever started the run"
	}
	return who
}
