package program

import (
	"maps"
	"slices"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/program/node"
)

// Withheld lists the variables that a child does not inherit, and is not handed either.
func Withheld(all, safe, handed map[string]string) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		_, isSafe := safe[name]
		if _, isHanded := handed[name]; !isSafe && !isHanded {
			names = append(names, name)
		}
	}
	return names
}

// shellEnviron returns the variables of a shell() command.
func (p *Program) shellEnviron(call *hostv1.ShellCall) ([]string, error) {
	if !p.Taint.Marked() {
		return node.Environ(p.Process.Env, p.Env, p.Sessions.Display(), call.GetEnv()), nil
	}
	env := maps.Clone(p.SafeEnv)
	maps.Copy(env, call.GetEnv())
	more, err := p.Taint.Variables([]string{call.GetCommand()}, env, Withheld(p.Env, p.SafeEnv, call.GetEnv()))
	return node.Environ(p.Process.Env, p.SafeEnv, p.Sessions.Display(), call.GetEnv(), more), err
}

// answerChild prepares for a process that the program starts itself. It is answered even
// once the run is cancelled, since the program may start one to clean up.
func (p *Program) answerChild(call *hostv1.Call) {
	p.blocked.Add(1)
	defer p.blocked.Add(-1)
	child := call.GetChild()
	p.Taint.ProgramWorks()()
	more, err := p.Taint.Variables(child.GetArgs(), child.GetEnv(), child.GetWithheld())
	reply := valueReply(string(jsonvalue.Encode(more)))
	if err != nil {
		reply.Kind = &hostv1.Reply_Error{Error: fault.From(err).Proto()}
	}
	reply.Id = call.GetId()
	p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Reply{Reply: reply}})
}

// withoutSecrets leaves out of a command's identity the variables that are wholly a secret,
// since a copy of process.env has them or not as an agent has written or not.
func (p *Program) withoutSecrets(env map[string]string) map[string]string {
	env = maps.Clone(env)
	maps.DeleteFunc(env, func(_, value string) bool {
		name, found := p.Mask.Find(value)
		return found && p.Mask.String(value) == "[redacted:"+name+"]"
	})
	return env
}
