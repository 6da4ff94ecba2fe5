package worker

import (
	"cmp"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/attempt"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// withResources checks the limits on memory and disk, and fills in those that depend on the machine.
func (c Config) withResources() (Config, error) {
	if c.Memory == 0 {
		machine, err := memlimit.FromSystem()
		if err != nil {
			return c, fault.New(fault.Unavailable, "cannot tell how much memory this machine has: %v", err).WithHint("set --memory")
		}
		container, _ := memlimit.FromCgroup() // 0 if there is no limit.
		c.Memory = settings.Bytes(min(machine, cmp.Or(container, machine)))
	}
	share := c.Memory / 2
	if c.Once { // It has no neighbour to spare.
		share = c.Memory / 10 * 9
	}
	c.MaxRunMemory = cmp.Or(c.MaxRunMemory, max(share, c.RunMemory))
	c.RunMemory = cmp.Or(c.RunMemory, min(share, c.MaxRunMemory))
	switch {
	case c.RunMemory < descriptor.MinMemory:
		return c, fault.New(fault.Validation, "a run would have %s of memory, and needs 128MiB", &c.RunMemory).WithHint("raise --memory, --run-memory or --max-run-memory")
	case c.RunMemory > c.MaxRunMemory || c.MaxRunMemory > c.Memory:
		return c, fault.New(fault.Validation, "--run-memory (%s) must be within --max-run-memory (%s), and that within --memory (%s)", &c.RunMemory, &c.MaxRunMemory, &c.Memory)
	case c.MaxRunDisk > 0 && c.RunDisk > c.MaxRunDisk:
		return c, fault.New(fault.Validation, "--run-disk (%s) must be within --max-run-disk (%s)", &c.RunDisk, &c.MaxRunDisk)
	}
	return c, nil
}

func (c Config) limits() sandbox.Limits {
	return sandbox.Limits{Processes: c.MaxProcesses, Memory: int64(c.MaxProcessMemory), File: int64(c.MaxFileSize)}
}

func (c Config) resources(sandboxKind string) attempt.Resources {
	return attempt.Resources{
		Memory: int64(c.RunMemory), MaxMemory: int64(c.MaxRunMemory), Disk: int64(c.RunDisk), MaxDisk: int64(c.MaxRunDisk),
		Tasks: c.limits().Uncounted(sandboxKind), Compute: c.MaxCompute,
	}
}
