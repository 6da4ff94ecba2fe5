package slots_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/worker/internal/slots"
)

// holder is an attempt in the model. regained is set while it waits for a slot.
type holder struct {
	slot     *slots.Slot
	held     bool
	regained chan error
	cancel   func()
}

func TestSlotsAreBoundedAndGoToResumingAttemptsFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			size := rapid.IntRange(1, 3).Draw(t, "size")
			worker, holders := slots.New(slots.Config{Size: size}), make([]holder, 6)
			defer func() {
				for _, h := range holders {
					if h.regained != nil {
						h.cancel()
					}
				}
			}()
			for range 60 {
				h, leaves := &holders[rapid.IntRange(0, len(holders)-1).Draw(t, "attempt")], rapid.IntRange(0, 3).Draw(t, "step") == 0
				switch {
				case h.slot == nil:
					if worker.Room().Reason == "" {
						*h = holder{slot: worker.Take("org", "workflow"), held: true}
					}
				case h.regained != nil:
					if leaves {
						h.cancel()
					}
				case leaves:
					h.slot.Close()
					*h = holder{}
				case h.held:
					h.slot.Yield()
					h.held = false
				default:
					ctx, cancel := context.WithCancel(context.Background())
					slot, regained := h.slot, make(chan error, 1)
					h.regained, h.cancel = regained, cancel
					go func() { regained <- slot.Regain(ctx) }()
				}
				synctest.Wait()
				check(t, worker, size, holders, worker.Room().Reason == "")
			}
		})
	})
}

// check notes which attempts have regained a slot, and compares the worker with the model.
func check(t *rapid.T, worker *slots.Slots, size int, holders []holder, hasRoom bool) {
	var held, idle, resuming int
	for i := range holders {
		h := &holders[i]
		if len(h.regained) > 0 {
			h.held, h.regained = <-h.regained == nil, nil
		}
		if h.regained != nil {
			resuming++
		}
		if h.held {
			held++
		} else if h.slot != nil {
			idle++
		}
	}
	used, waiting := worker.Count()
	if used != held || waiting != idle || held > size {
		t.Fatalf("of %d slots the worker counts %d used and %d waiting, want %d and %d", size, used, waiting, held, idle)
	}
	if hasRoom != (held < size) || hasRoom && resuming > 0 {
		t.Fatalf("%d of %d slots are used and %d attempts want one back, and room for a new run = %v", held, size, resuming, hasRoom)
	}
}

type use struct {
	busy   atomic.Bool
	memory int64
}

func (u *use) Busy() bool    { return u.busy.Load() }
func (u *use) Memory() int64 { return u.memory }

func TestOnlyAttemptsThatUseAProcessorHoldSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		worker, agents := slots.New(slots.Config{Size: 16}), new(use)
		go worker.Watch(t.Context())
		for range 200 {
			worker.AwaitRoom(t.Context())
			worker.Take("org", "agents").Follow(agents)
		}
		if took := time.Since(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)); took > 3*time.Second {
			t.Errorf("200 idle attempts took %s to admit", took)
		}
		agents.busy.Store(true)
		time.Sleep(3 * time.Second)
		if used, _ := worker.Count(); used != 200 || !worker.Room().None {
			t.Errorf("once all work again, %d hold a slot, and the room is %+v", used, worker.Room())
		}
	})
}

func TestAnOrgThatHasEverySlotGivesWay(t *testing.T) {
	worker := slots.New(slots.Config{Size: 8})
	woken := worker.Take("small", "b")
	woken.Yield()
	for range 8 {
		worker.Take("large", "a")
	}
	if room := worker.Room(); room.None || !slices.Equal(room.SkipOrgs, []string{"large"}) || !strings.Contains(room.Reason, "8 slots") {
		t.Errorf("room = %+v", room)
	}
	if err := woken.Regain(t.Context()); err != nil {
		t.Fatal(err)
	}
	worker.Take("small", "b")
	if room := worker.Room(); len(room.SkipOrgs) != 2 {
		t.Errorf("an org that has had its share may still overtake: %+v", room)
	}
}

func TestMemoryAndWaitingRunsNarrowTheRoom(t *testing.T) {
	worker := slots.New(slots.Config{Size: 8, MaxRuns: 5, MaxWaiting: 2, Memory: 100})
	expect := func(want string) {
		t.Helper()
		room := worker.Room()
		if got := fmt.Sprint(room.None, room.ChildrenOnly, room.ChildrenOnlyIDs, room.Reason); !strings.HasPrefix(got, want) {
			t.Errorf("room = %s, want %s", got, want)
		}
	}
	waiting := []*slots.Slot{worker.Take("large", "asks"), worker.Take("large", "asks")}
	for _, slot := range waiting {
		slot.Yield()
	}
	expect("false false [asks]it holds its --max-waiting")
	waiting[0].Close()
	worker.Take("large", "a").Follow(&use{memory: 70})
	expect("false false [large]its runs have taken most of its memory")
	worker.Take("small", "b").Follow(&use{memory: 10})
	expect("false true [large]")
	for range 3 {
		worker.Take("small", "b")
	}
	expect("true false []it has as many runs as its --max-runs")
}
