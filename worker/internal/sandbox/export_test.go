package sandbox

import "syscall"

// KillSupervisor ends a role's box behind the cell's back, as the kernel would when out of memory.
func KillSupervisor(c Cell, role Role) {
	b := c.(*cell).boxes[Party{Role: role}]
	_ = b.Signal(syscall.SIGKILL)
	_, _ = b.Wait()
}
