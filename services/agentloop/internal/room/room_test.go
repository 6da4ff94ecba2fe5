package room

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const total = 16 << 20

func TestNobodyPassesAShareAndEverybodyFinishes(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			pool, held, limits := NewPool(total), map[string]int64{}, []int64{total, total / 2, total / 4}
			var mu sync.Mutex
			var agents sync.WaitGroup
			for n := range uint64(100) {
				random := rand.New(rand.NewPCG(seed, n))
				org := fmt.Sprint(random.IntN(3))
				run := fmt.Sprint(org, "/", random.IntN(3))
				count := func(bytes int64) {
					mu.Lock()
					defer mu.Unlock()
					for i, holder := range []string{"all", org, run} {
						if held[holder] += bytes; held[holder] > limits[i] {
							t.Errorf("seed %d: %s holds %d bytes", seed, holder, held[holder])
						}
					}
				}
				agents.Go(func() {
					for size, steps := 1+random.Int64N(1<<20), 8; steps > 0; {
						share := pool.Share(org, run)
						err := share.Await(t.Context(), size)
						for ; err == nil && steps > 0; steps-- {
							count(size + streamBytes)
							time.Sleep(time.Duration(random.IntN(30)) * time.Second)
							count(-size - streamBytes)
							size += random.Int64N(256 << 10)
							err = share.Grow(size)
						}
						if share.Release(); err != nil && !errors.Is(err, ErrNone) {
							t.Error(err)
							return
						}
					}
				})
			}
			agents.Wait()
		})
	}
}

func TestOnlyThoseWhoHoldAWaiterUpGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(total)
		full, neighbour := pool.Share("org", "crowd"), pool.Share("org", "other")
		if err := errors.Join(full.Await(t.Context(), 3<<20), neighbour.Grow(1)); err != nil || full.Wanted() {
			t.Fatalf("with nobody waiting: %v, wanted: %v", err, full.Wanted())
		}
		admitted := make(chan error)
		go func() { admitted <- pool.Share("org", "crowd").Await(t.Context(), 3<<20) }()
		synctest.Wait()
		if !full.Wanted() || !errors.Is(full.Grow(3<<20+1), ErrNone) {
			t.Error("an agent does not give way to one of its run")
		}
		if neighbour.Wanted() || neighbour.Grow(1<<20) != nil {
			t.Error("another run's agent gives way")
		}
		full.Release()
		if err := <-admitted; err != nil {
			t.Error(err)
		}
	})
}

func TestAnAgentThatIsAloneGrowsPastItsRunsShare(t *testing.T) {
	share := NewPool(total).Share("org", "run")
	if err := errors.Join(share.Grow(3<<20), share.Grow(5<<20), share.Grow(6<<20)); err != nil {
		t.Error(err)
	}
}

func TestATranscriptOverAShareGoesAloneUpToALimit(t *testing.T) {
	pool := NewPool(total)
	if err := pool.Share("org", "run").Await(t.Context(), maxBytes); err != nil {
		t.Error(err)
	}
	if err := pool.Share("org", "run").Grow(1); !errors.Is(err, ErrNone) {
		t.Errorf("an agent beside it got %v", err)
	}
	if err := pool.Share("another", "its run").Await(t.Context(), maxBytes+1); !fault.Is(err, fault.LimitExceeded) {
		t.Errorf("past the limit: %v", err)
	}
}
