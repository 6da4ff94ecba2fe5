package watchdog_test

import (
	"cmp"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

const mib = 1 << 20

// machine is runs whose use the test sets.
type machine struct {
	*watchdog.Watchdog
	memory, disk atomic.Int64
}

type run struct {
	*watchdog.Account
	machine          *machine
	memory, measured atomic.Int64
	failure          atomic.Pointer[fault.Error]
}

func newMachine(t *testing.T) *machine {
	m := new(machine)
	m.Watchdog = &watchdog.Watchdog{Memory: 1000 * mib, Machine: func() watchdog.Limits {
		return watchdog.Limits{Memory: m.memory.Load(), Disk: m.disk.Load(), Tasks: 1}
	}}
	go m.Run(t.Context())
	pass(2)
	return m
}

func pass(ticks time.Duration) {
	time.Sleep(ticks*watchdog.Tick + time.Millisecond)
	synctest.Wait()
}

func (m *machine) start(t *testing.T, limits watchdog.Limits, dirs ...string) *run {
	r := &run{machine: m}
	r.Account = m.Open(t.Context(), watchdog.Subject{
		Limits: limits, Dirs: dirs,
		Usage: func(bool) sandbox.Usage {
			r.measured.Add(1)
			return sandbox.Usage{Memory: r.memory.Load()}
		},
		Fail: func(err error) { r.failure.Store(fault.From(err)) },
	})
	return r
}

func (r *run) grow(bytes int64) {
	r.memory.Add(bytes)
	r.machine.memory.Add(bytes)
}

func (r *run) code() string { return cmp.Or(r.failure.Load(), new(fault.Error)).Code }

func TestOnlyTheRunPastItsLimitFailsWithinATick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		hog, quiet := m.start(t, watchdog.Limits{Memory: 200 * mib}), m.start(t, watchdog.Limits{Memory: 200 * mib})
		pass(200)
		if quiet.measured.Load() != 1 {
			t.Errorf("on a quiet machine a run was measured %d times in 10 s", quiet.measured.Load())
		}
		for range 20 {
			hog.grow(10 * mib)
			pass(1)
		}
		atLimit := hog.code()
		hog.grow(1)
		pass(1)
		if atLimit != "" || hog.code() != fault.OutOfMemory || quiet.code() != "" {
			t.Errorf("at its limit %q, past it %q, and its neighbour %q", atLimit, hog.code(), quiet.code())
		}
	})
}

func TestWhatTheWorkerHoldsCountsAsTheRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMachine(t).start(t, watchdog.Limits{Memory: 200 * mib})
		r.Hold(150 * mib)()
		r.Hold(150 * mib)
		pass(1)
		before := r.code()
		r.grow(60 * mib)
		pass(1)
		if before != "" || !strings.Contains(r.failure.Load().Error(), "150 MiB of that was") {
			t.Errorf("first %q, and then %v", before, r.failure.Load())
		}
	})
}

func TestWhenAllTogetherAreTooMuchTheLargestGoes(t *testing.T) {
	for sizes, want := range map[[5]int64]string{{490, 450}: fault.OutOfMemory, {200, 190, 190, 190, 190}: fault.Crashed} {
		synctest.Test(t, func(t *testing.T) {
			m, codes := newMachine(t), ""
			var runs []*run
			for _, size := range sizes {
				runs = append(runs, m.start(t, watchdog.Limits{Memory: 500 * mib}))
				runs[len(runs)-1].grow(size * mib)
			}
			pass(10)
			for _, r := range runs {
				codes += r.code() + ","
			}
			if codes != want+",,,,," {
				t.Errorf("%v ended as %s", sizes, codes)
			}
		})
	}
}

func TestFilesCountOnceAndEvenWhenEmptyOrHidden(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		r := m.start(t, watchdog.Limits{Disk: 3 * mib}, dir)
		after := func(script string) string {
			if out, err := exec.Command("bash", "-ec", "cd "+dir+";"+script).CombinedOutput(); err != nil {
				t.Fatal(err, string(out))
			}
			m.disk.Add(4 * mib)
			pass(1)
			return r.code()
		}
		if code := after("head -c 2M /dev/zero >a; ln a b; truncate -s 1G sparse"); code != "" {
			t.Errorf("within its limit: %v", r.failure.Load())
		}
		if code := after("mkdir d; touch d/{1..300}; chmod 100 d"); code != fault.OutOfDisk {
			t.Errorf("past it: %q", code)
		}
		after("chmod 700 d")
	})
}

func TestALevelReplacesItsChargeAndADecodingGivesItsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMachine(t).start(t, watchdog.Limits{Memory: 100 * mib})
		idle, level, decoded := r.Memory(), r.Level(), 0
		if err := cmp.Or(level(90*mib), level(60*mib), r.Decoding([]byte("[1]"), func() { decoded++ })); err != nil || r.Memory() != idle+60*mib {
			t.Fatalf("it holds %d bytes: %v", r.Memory()-idle, err)
		}
		err := r.Decoding([]byte("["+strings.Repeat("{},", 100_000)+"1]"), func() { decoded++ })
		if !fault.Is(err, fault.OutOfMemory) || r.failure.Load() == nil || decoded != 1 {
			t.Errorf("past the limit it gave %v, and decoded %d texts in all", err, decoded)
		}
	})
}
