package descriptor

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/trestle-run/trestle/internal/platform/settings"
)

// MinMemory is what Node needs for a small program.
const MinMemory = 128 << 20

const minDisk = 1 << 20

// Resources are the most that a run may hold at once, as sizes such as "2GiB". Empty means the worker's default.
type Resources struct {
	Memory string `json:"memory,omitempty"`
	Disk   string `json:"disk,omitempty"`
}

// Bytes returns both sizes of checked Resources, with 0 for one that is not set.
func (r Resources) Bytes() (memory, disk int64) {
	memory, _ = parseSize(r.Memory)
	disk, _ = parseSize(r.Disk)
	return memory, disk
}

func parseSize(text string) (int64, error) {
	var size settings.Bytes
	err := size.Set(text)
	return int64(size), err
}

// sizeFrom returns the rule for a size.
func sizeFrom(least int64) func(string) error {
	return func(text string) error {
		size, err := parseSize(text)
		if err == nil && size < least {
			return fmt.Errorf(`must be at least %s, and have its unit, as in "2GiB"`, humanize.IBytes(uint64(least)))
		}
		return err
	}
}
