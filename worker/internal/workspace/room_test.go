package workspace

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// diskWith has a scope for each name, last written so long ago.
func diskWith(t *testing.T, ages map[string]time.Duration) *Disk {
	disk, err := OpenDisk(t.TempDir())
	must(t, err)
	for name, age := range ages {
		dir := filepath.Join(disk.dir, "org", name)
		must(t, os.MkdirAll(dir, 0o700))
		must(t, os.Chtimes(dir, time.Time{}, time.Now().Add(-age)))
	}
	return disk
}

func TestAShortDiskIsCleanedFromItsOldestScopeUntilThereIsRoom(t *testing.T) {
	var asked []string
	disk := diskWith(t, map[string]time.Duration{"a": time.Hour, "b": 3 * time.Hour, "c": 2 * time.Hour})
	must(t, disk.CleanUntil(t.Context(), func() bool { return len(asked) == 2 }, func(_, scope string) ([]string, error) {
		asked = append(asked, scope)
		return nil, nil
	}))
	if !slices.Equal(asked, []string{"b", "c"}) {
		t.Errorf("it cleaned %v", asked)
	}
}

func TestAnUnhurriedDiskSeldomAsksAboutAnOldScope(t *testing.T) {
	disk := diskWith(t, map[string]time.Duration{"old": 24 * time.Hour, "new": -time.Hour})
	disk.Unhurried = true
	var asked []string
	for range 2 {
		must(t, disk.Clean(t.Context(), func(_, scope string) ([]string, error) {
			asked = append(asked, scope)
			return nil, fault.New(fault.Forbidden, "so that the scope stays")
		}))
	}
	if !slices.Equal(asked, []string{"new", "old", "new"}) {
		t.Errorf("it asked about %v", asked)
	}
}

func TestMakingRoomDoesNotPassOverAScopeThatIsBeingCleaned(t *testing.T) {
	disk, asked := diskWith(t, map[string]time.Duration{"a": time.Hour}), false
	madeRoom := make(chan struct{})
	must(t, disk.Clean(t.Context(), func(_, _ string) ([]string, error) {
		go func() {
			defer close(madeRoom)
			_ = disk.CleanUntil(t.Context(), func() bool { return false }, func(_, _ string) ([]string, error) {
				asked = true
				return nil, nil
			})
		}()
		select {
		case <-madeRoom:
		case <-time.After(100 * time.Millisecond): // It is waiting for its turn, which gives no signal.
		}
		return nil, fault.New(fault.Forbidden, "so that the scope stays")
	}))
	<-madeRoom
	if !asked {
		t.Error("the scope was passed over")
	}
}
