package sandbox

import (
	"cmp"
	"os"
	"runtime"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Limits bound a run's processes. A field of 0 means the default, if there is
// one and the kernel can enforce it; New refuses any other value where it cannot.
type Limits struct {
	// Processes counts the processes and threads of each role.
	Processes int64
	// Memory is the private memory of each process, and File the size of each file, in bytes.
	Memory, File int64
}

// Memory has no default: what is only reserved counts too, and a sanitizer reserves terabytes.
const defaultProcesses, defaultFile = 4096, 64 << 30

// settle returns the limits to impose under a kind of sandbox, with 0 for none.
func (l Limits) settle(kind string) (Limits, error) {
	if runtime.GOOS != "linux" && l != (Limits{}) {
		return l, fault.New(fault.Unsupported, "a run's processes can be limited only on Linux").
			WithHint("leave out --max-processes, --max-process-memory and --max-file-size")
	}
	// The kernel counts by user and user namespace, and lets root have any number.
	if kind == Bubblewrap && os.Geteuid() != 0 {
		l.Processes = cmp.Or(l.Processes, defaultProcesses)
	} else if l.Processes != 0 {
		return l, fault.New(fault.Unsupported, "--max-processes holds only under bubblewrap, for a user other than root").
			WithHint("run the worker so, or leave the flag out and limit the worker's container")
	}
	l.File = cmp.Or(l.File, defaultFile)
	return l, nil
}
