package worker

import "github.com/trestle-run/trestle/worker/internal/tools/builtin"

// BuiltinTools names the tools that an agent has by default.
func BuiltinTools() []string { return builtin.Names() }
