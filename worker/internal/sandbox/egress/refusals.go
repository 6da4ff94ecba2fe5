package egress

import (
	"context"
	"fmt"
	"slices"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	// maxLogged is how many different refusals an attempt logs.
	maxLogged = 100
	// maxTold is how many a command's result names.
	maxTold = 5
)

// refusals is what an attempt has been kept from reaching.
type refusals struct {
	emit func(*runnerv1.Event)

	mu     sync.Mutex
	logged map[[2]string]bool
	// watches holds what each running command of an agent's will be told.
	watches map[*[]string]bool
}

// add logs a refusal, and returns it as an error.
func (r *refusals) add(ctx context.Context, role sandbox.Role, host, reason string) error {
	refusal := fmt.Errorf("%s is out of reach: %s", host, reason)
	method, _ := ctx.Value(methodKey{}).(string)
	key := [2]string{host, method + reason}
	r.mu.Lock()
	defer r.mu.Unlock()
	for told := range r.watches {
		if role == sandbox.Agent && method == "" && len(*told) < maxTold && !slices.Contains(*told, refusal.Error()) {
			*told = append(*told, refusal.Error())
		}
	}
	if r.logged[key] || len(r.logged) > maxLogged {
		return refusal
	}
	r.logged[key] = true
	if len(r.logged) > maxLogged {
		r.emit(report.Notice("", "%d refused connections have been logged, which is the limit. The rest are refused without an event.", maxLogged))
	} else {
		r.emit(&runnerv1.Event{Kind: &runnerv1.Event_EgressDenied{EgressDenied: &runnerv1.EgressDenied{Host: host, Method: method, Reason: reason}}})
	}
	return refusal
}

// WatchRefusals gathers those of agents' commands, until end is called. A command
// sees only that its connection failed, which a model would take for an outage.
func (n *Network) WatchRefusals() (end func() []string) {
	r, told := n.rules.refusals, new([]string)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watches == nil {
		r.watches = map[*[]string]bool{}
	}
	r.watches[told] = true
	return func() []string {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.watches, told)
		return *told
	}
}

// LogRefusal logs a request that was refused by other rules than these.
func (n *Network) LogRefusal(host, method, reason string) {
	_ = n.rules.refusals.add(context.WithValue(context.Background(), methodKey{}, method), sandbox.Program, host, reason)
}
