package agent

import (
	"slices"

	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/screen"
)

const whyAfresh = "it drove a browser or a desktop, which ended with its attempt; to keep its answer, put the session and the agent in a step()"

// equipSession returns the tools of a session: those that are built in, or else the others.
func (t *Team) equipSession(e *equipment, id string) (builtins, others []tools.Tool, err error) {
	if id == "" {
		return nil, nil, nil
	}
	if e.session, err = t.Sessions.Find(id); err != nil {
		return nil, nil, err
	}
	if !e.session.Desktop {
		return nil, screen.Browser(e.env, e.session), nil
	}
	e.env.Environ = slices.Concat(e.env.Environ, node.Environ(t.Sessions.Display()))
	return screen.Desktop(e.env, e.session), nil, nil
}
