// Package access enforces the access option of every RPC. Each service checks
// for itself, so the gateway is trusted with nothing: it only carries tokens.
package access

import (
	"context"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/grpc"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// Caller is who made the call being served. Its Principal is nil for a service
// and for the platform's own workers.
type Caller struct {
	*authv1.Principal
	// Service is the part of Trestle that the call came from or through.
	Service string
	// Grant is set for a run token, except in the runner.
	Grant *runnerv1.Grant
}

// Actor names c in the audit log.
func (c Caller) Actor() string {
	switch {
	case c.GetKey().GetEmail() != "":
		return "user:" + c.GetKey().GetEmail()
	case c.GetKey() != nil:
		return "key:" + c.GetKey().GetId()
	case c.GetClient() != nil:
		return "client:" + c.GetClient().GetMaker().GetId()
	case c.GetAttempt() != nil:
		return "run:" + c.GetAttempt().GetRunId()
	case c.GetProgram() != nil:
		return "run:" + c.GetProgram().GetAttempt().GetRunId()
	default:
		return c.Service
	}
}

type callerKey struct{}

// From returns the caller that the guard admitted.
func From(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

// RoleName is a role as people write it, such as "admin".
func RoleName(role apiv1.Role) string {
	return strings.ToLower(strings.TrimPrefix(role.String(), "ROLE_"))
}

// Permits reports whether a run's permissions cover one, such as "contents:read".
func Permits(have []string, need string) bool {
	field, _, _ := strings.Cut(need, ":")
	return need != "" && (slices.Contains(have, need) || slices.Contains(have, field+":write"))
}

// Authenticator names a token's holder.
type Authenticator func(ctx context.Context, token string) (*authv1.Principal, error)

// Remote asks the auth service. It remembers run tokens, whose meaning never
// changes, and nothing else, so that revoking a key takes effect at once.
func Remote(auth grpc.ClientConnInterface) Authenticator {
	client := authv1.NewTokenServiceClient(auth)
	runTokens, _ := lru.New[string, *authv1.Principal](50_000) // Fails only for a size below 1.
	return func(ctx context.Context, token string) (*authv1.Principal, error) {
		if principal, ok := runTokens.Get(token); ok {
			return principal, nil
		}
		resp, err := client.Authenticate(ctx, &authv1.AuthenticateRequest{Token: token})
		if resp.GetPrincipal().GetAttempt() != nil {
			runTokens.Add(token, resp.GetPrincipal())
		}
		return resp.GetPrincipal(), err
	}
}

// Guard admits the callers that a method's access option lists. It asks runner
// whether a run token's attempt lives. The runner itself passes nil: it fences
// attempts inside its own transactions.
func Guard(authenticate Authenticator, runner grpc.ClientConnInterface) rpc.Admit {
	return func(ctx context.Context, m rpc.Method) (context.Context, error) {
		caller, err := identify(ctx, m, authenticate)
		if err != nil {
			return nil, err
		}
		if attempt := caller.GetAttempt(); attempt != nil && runner != nil {
			resp, err := runnerv1.NewAttemptServiceClient(runner).GetGrant(ctx, &runnerv1.GetGrantRequest{
				OrgId: caller.GetOrgId(), RunId: attempt.GetRunId(), Attempt: attempt.GetNumber(),
			})
			if err != nil {
				return nil, err
			}
			caller.Grant = resp.GetGrant()
		}
		return context.WithValue(ctx, callerKey{}, caller), nil
	}
}

// ErrNoToken refuses a call that needs a token and has none.
var ErrNoToken = fault.New(fault.Unauthorized, "the call has no token").
	WithHint("send the header `Authorization: Bearer <key>`; for the CLI, run `trestle login` or set TRESTLE_TOKEN")

func identify(ctx context.Context, m rpc.Method, authenticate Authenticator) (Caller, error) {
	caller, rule, token := Caller{Service: rpc.Peer(ctx)}, m.Access, rpc.Token(ctx)
	viaGateway := caller.Service == rpc.Gateway && m.Public()
	switch {
	case slices.Contains(rule.GetServices(), caller.Service), caller.Service == rpc.Worker && rule.GetWorker():
		return caller, nil
	case !viaGateway && (caller.Service != rpc.Worker || !rule.GetRun()):
		return caller, fault.New(fault.Forbidden, "%s is not open to %q", m.Path, caller.Service)
	case token == "":
		return caller, ErrNoToken
	}
	var err error
	if caller.Principal, err = authenticate(ctx, token); err != nil {
		return caller, err
	}
	takesKeys := viaGateway && rule.GetRole() != apiv1.Role_ROLE_UNSPECIFIED
	switch key := caller.GetKey(); {
	case key != nil && takesKeys && key.GetRole() >= rule.GetRole(),
		caller.GetWorkerTokenId() != "" && rule.GetWorker(),
		caller.GetAttempt() != nil && rule.GetRun(),
		viaGateway && caller.GetClient() != nil && rule.GetClient(),
		viaGateway && Permits(caller.GetProgram().GetPermissions(), rule.GetPermission()):
		return caller, nil
	case caller.GetClient() != nil:
		return caller, fault.New(fault.Forbidden, "a client token may not call %s", m.Name()).WithHint("have your back end make the call")
	case caller.GetProgram() != nil && rule.GetPermission() != "":
		field, level, _ := strings.Cut(rule.GetPermission(), ":")
		return caller, fault.New(fault.Forbidden, "this run's token may not call %s", m.Name()).
			WithHint("set permissions.%s to %q in its descriptor", field, level)
	case key.GetEmail() != "" && takesKeys:
		return caller, fault.New(fault.Forbidden, "%s needs the role %s, and your role is %s",
			m.Name(), RoleName(rule.GetRole()), RoleName(key.GetRole())).
			WithHint("ask an admin for a group that gives it, and then sign in again")
	case key != nil && takesKeys:
		return caller, fault.New(fault.Forbidden, "%s needs the role %s, and this key's role is %s",
			m.Name(), RoleName(rule.GetRole()), RoleName(key.GetRole())).
			WithHint("ask for a key made with `trestle keys create NAME --role %s`", RoleName(rule.GetRole()))
	case takesKeys:
		return caller, fault.New(fault.Forbidden, "%s needs an API key", m.Name()).WithHint("make one with `trestle keys create NAME`")
	case rule.GetWorker():
		return caller, fault.New(fault.Forbidden, "%s needs a worker token", m.Name()).WithHint("make one with `trestle workers token`")
	default:
		return caller, fault.New(fault.Forbidden, "%s needs the token of a running attempt", m.Name())
	}
}
