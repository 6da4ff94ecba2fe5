package e2e

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	chaosLease = 3 * time.Second
	// chaosSpares is how many Node processes each worker keeps waiting.
	chaosSpares = 1
	// shortRuns is the short form's load. More makes it the full form.
	shortRuns = 72
)

// chaosSettings shortens what would otherwise have to be waited out.
var chaosSettings = map[string]string{
	"TRESTLE_LEASE": chaosLease.String(), "TRESTLE_POLL_INTERVAL": "500ms", "TRESTLE_SESSION_LEASE": "10s",
	"TRESTLE_LONG_SLEEP": "500ms", "TRESTLE_PARK_AFTER": "200ms", "TRESTLE_LOG_LEVEL": "warn",
	"TRESTLE_WARM_PROCESSES": strconv.Itoa(chaosSpares), "TRESTLE_KEEP_BROWSER": "0",
}

// setting reads a number from the environment.
func setting(t *testing.T, name string, otherwise uint64) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), strconv.FormatUint(otherwise, 10)), 10, 64)
	if err != nil {
		t.Fatalf("%s must be a whole number: %v", name, err)
	}
	return n
}

// TRESTLE_TEST_SEED picks the runs and the faults, and TRESTLE_TEST_RUNS how many
// runs meet them. `make chaos` sets both.
func TestChaos(t *testing.T) {
	t.Parallel()
	seed, runs := setting(t, "TRESTLE_TEST_SEED", 1), int(setting(t, "TRESTLE_TEST_RUNS", shortRuns))
	t.Logf("seed %d, %d runs", seed, runs)
	random := rand.New(rand.NewPCG(seed, 0))
	c := own(t, startRaceMesh, chaosSettings)
	l := newLoad(c, random)

	// A rolling restart, under load, may fail no run at all.
	parts := c.Mesh.All()
	random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	for _, p := range parts {
		l.startSome(max(runs/10/len(parts), 2))
		l.underWay(cueOf(p.Name))
		must(t, errors.Join(p.Stop(), p.Start()))
	}
	l.drain(0)
	t.Logf("%d runs met a rolling restart", l.started)

	l.harsh = true
	rounds, before := planFaults(c.Mesh, random, runs > shortRuns), l.started
	for i, faults := range rounds {
		share := before + runs*(i+1)/len(rounds) - l.started
		l.round(faults, share)
		l.drain(share / 2)
	}
	l.drain(0)
	t.Logf("%d runs met %d faults", l.started-before, len(slices.Concat(rounds...)))

	l.checkRuns()
	l.checkLanes()
	l.checkLimits()
	l.checkSaves()
	l.checkArtifacts()
	checkNothingIsLeft(c)
	t.Log(l.summary())
}

// round starts n runs: half of them before the faults strike, and half while they last.
func (l *load) round(faults []chaosFault, n int) {
	first := l.started
	l.contend()
	if slices.ContainsFunc(faults, func(f chaosFault) bool { return f.part == rpc.Runner || f.part == "PostgreSQL" }) {
		l.crowd()
	}
	l.startSome(n/2 - len(faults) - (l.started - first))
	var cues []string
	var longest time.Duration
	for _, f := range faults {
		cues, longest = append(cues, f.cue), max(longest, f.lasts)
	}
	l.underWay(cues...)

	var lasting sync.WaitGroup
	for _, f := range faults {
		l.t.Logf("%s for %s, with %d runs open", f.name, f.lasts, l.open.Load())
		lasting.Go(func() {
			err := f.strike()
			time.Sleep(f.lasts) // The length of the outage is the point.
			if err := errors.Join(err, f.mend()); err != nil {
				l.t.Errorf("%s: %v", f.name, err)
			}
		})
	}
	rest := first + n - l.started
	for range rest {
		l.startSome(1)
		time.Sleep(longest / time.Duration(rest))
	}
	lasting.Wait()
}
