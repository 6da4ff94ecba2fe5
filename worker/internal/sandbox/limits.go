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
	l.Processes = cmp.Or(l.Processes, defaultProcesses)
	if !kernelCounts(kind) {
		l.Processes = 0
	}
	l.File = cmp.Or(l.File, defaultFile)
	return l, nil
}

// kernelCounts reports whether the kernel can limit a run's processes. It counts by user and user namespace, and lets root have any number.
func kernelCounts(kind string) bool { return kind == Bubblewrap && os.Geteuid() != 0 }

// Uncounted returns the limit on processes that the caller must enforce under a kind of sandbox, or 0.
func (l Limits) Uncounted(kind string) int64 {
	if kernelCounts(kind) {
		return 0
	}
	return cmp.Or(l.Processes, defaultProcesses)
}
