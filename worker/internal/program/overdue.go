package program

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
)

// overdueTimeout is how long all of those waits may hold each other up, as the program may have dropped one.
const overdueTimeout = 10 * time.Second

// overdue has a woken program hear of the waits that ended while it was parked in the order in which they did.
// Otherwise a late wake would let a timeout win its race against an answer that came in time.
type overdue struct {
	// open holds the program's own waits, as in Standing.
	open sync.Map
	// places holds each wait's place in the order, and heard what is closed once the program has been told of that.
	places map[string]int
	heard  []chan struct{}
	marked sync.Map
	giveUp func() time.Time
}

// load takes what the program waited for as it was parked, and when the runner saw some of that end, in microseconds.
func (o *overdue) load(parked *journalv1.Standing, ends map[string]int64, now time.Time) {
	due := map[string]float64{}
	for id, at := range parked.GetTimers() {
		due[id[:max(0, strings.LastIndexByte(id, ' '))]] = at // The last word counts its refreshes.
	}
	for id, at := range parked.GetWaits() {
		due[id] = cmp.Or(at, float64(ends[id])/1000)
	}
	maps.DeleteFunc(due, func(_ string, at float64) bool { return at == 0 || at > float64(now.UnixMilli()) })
	o.places = map[string]int{}
	for place, id := range slices.SortedFunc(maps.Keys(due), func(a, b string) int { return cmp.Or(cmp.Compare(due[a], due[b]), cmp.Compare(a, b)) }) {
		o.places[id], o.heard = place, append(o.heard, make(chan struct{}))
	}
	o.giveUp = sync.OnceValue(func() time.Time { return time.Now().Add(overdueTimeout) })
}

func (o *overdue) has(id string) bool {
	_, found := o.places[id]
	return found
}

// during runs one of the program's own waits, and then awaits its place. until is a sleep's end.
func (o *overdue) during(ctx context.Context, id string, until time.Time, wait func() error) error {
	var at float64
	if !until.IsZero() {
		at = float64(until.UnixMilli())
	}
	o.open.Store(id, at)
	err := wait()
	o.open.Delete(id)
	o.awaitPlace(ctx, id)
	return err
}

// awaitPlace returns once the program has been told of all that ended earlier. ctx is that of its call.
func (o *overdue) awaitPlace(ctx context.Context, id string) {
	place, found := o.places[id]
	if !found {
		return
	}
	untilReplied(ctx, func() { o.markHeard(place) })
	if place == 0 {
		return
	}
	select {
	case <-o.heard[place-1]:
	case <-time.After(time.Until(o.giveUp())):
	case <-ctx.Done():
	}
}

// markHeard may be called again, since two calls may wait for one child.
func (o *overdue) markHeard(place int) {
	if _, again := o.marked.LoadOrStore(place, true); !again {
		close(o.heard[place])
	}
}

func (o *overdue) waits() map[string]float64 {
	waits := map[string]float64{}
	for id, at := range o.open.Range {
		waits[id.(string)] = at.(float64)
	}
	return waits
}
