package program

import (
	"bytes"
	"fmt"
	"strings"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
)

// directories are those whose paths may differ between attempts, unless the sandbox is
// bubblewrap: the package's always does, and the others if the workers' --work-dir does.
func (p *Program) directories() []string {
	inside := p.Process.Cell.Inside()
	return []string{inside.Workspace, inside.Temp, inside.Program}
}

// portable returns a command as it would be in any attempt.
func (p *Program) portable(given *hostv1.ProcessCall) *hostv1.ProcessCall {
	var pairs []string
	for i, dir := range p.directories() {
		pairs = append(pairs, dir, fmt.Sprintf("\x00%d", i))
	}
	replace := strings.NewReplacer(pairs...).Replace
	identity := &hostv1.ProcessCall{
		Command: replace(given.GetCommand()), Cwd: replace(given.GetCwd()), Env: map[string]string{},
		Stdin: []byte(replace(string(given.GetStdin()))), RestDigest: given.GetRestDigest(),
	}
	for name, value := range given.GetEnv() {
		identity.Env[name] = replace(value)
	}
	return identity
}

// relocate has a recorded output, such as that of mktemp, name this attempt's directories.
func (p *Program) relocate(reply *hostv1.Reply, then []string) {
	var outputs []*[]byte
	if result := reply.GetShell(); result != nil {
		outputs = append(outputs, &result.Stdout, &result.Stderr)
	}
	if ended := reply.GetEffect(); ended != nil {
		outputs = append(outputs, &ended.Data, &ended.Stderr)
	}
	for i, now := range p.directories() {
		// Bubblewrap's "/tmp" is too common a text to replace.
		if i >= len(then) || then[i] == now || strings.Count(then[i], "/") < 3 {
			continue
		}
		for _, output := range outputs {
			*output = bytes.ReplaceAll(*output, []byte(then[i]), []byte(now))
		}
	}
}
