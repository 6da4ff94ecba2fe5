package slots_test

import (
	"context"
	"testing"
	"testing/synctest"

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
	ended, end := context.WithCancel(t.Context())
	end()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			size := rapid.IntRange(1, 3).Draw(t, "size")
			worker, holders := slots.New(size), make([]holder, 6)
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
					if worker.AwaitRoom(ended) == nil {
						*h = holder{slot: worker.Take(), held: true}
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
				check(t, worker, size, holders, worker.AwaitRoom(ended) == nil)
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
