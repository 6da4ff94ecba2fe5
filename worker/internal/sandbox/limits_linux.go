package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"

	"golang.org/x/sys/unix"
)

// impose limits a process that has yet to start any other.
func (l Limits) impose(pid int) error {
	wanted := map[int]int64{unix.RLIMIT_NPROC: l.Processes, unix.RLIMIT_DATA: l.Memory, unix.RLIMIT_FSIZE: l.File}
	maps.DeleteFunc(wanted, func(_ int, value int64) bool { return value == 0 })
	wanted[unix.RLIMIT_CORE] = 0 // A dump would put the run's secrets in its workspace.
	for resource, value := range wanted {
		var limit unix.Rlimit
		err := unix.Prlimit(pid, resource, nil, &limit)
		if limit.Max = min(limit.Max, uint64(value)); err == nil {
			err = unix.Prlimit(pid, resource, &unix.Rlimit{Cur: min(limit.Cur, limit.Max), Max: limit.Max}, nil)
		}
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return os.NewSyscallError("prlimit", err)
		}
	}
	return nil
}

// offerFirst has the kernel end a process and its descendants, and not the
// worker, when the machine's memory runs out. Not every container allows it.
func offerFirst(pid int) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("1000"), 0)
}
