package slots

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// Shares of the worker's memory. The rest is for the runs to grow into, and for the worker itself.
const (
	// From here on, an org that holds much gives way to the others.
	tightShare, muchShare = 0.7, 0.25
	fullShare             = 0.8
)

// Room is which runs a worker may claim. The zero value admits any.
type Room struct {
	// Reason says why some, or all, must stay queued.
	Reason string
	// None admits no run, and ChildrenOnly only a child that some run waits for, which cannot end without it.
	None, ChildrenOnly bool
	// SkipOrgs get no run. The orgs and workflows of ChildrenOnlyIDs get only such children.
	SkipOrgs, ChildrenOnlyIDs []string
}

// memoryShares returns how much of the worker's memory each org's runs have, and all of them. It needs the lock.
func (s *Slots) memoryShares() (byOrg map[string]float64, all float64) {
	byOrg = map[string]float64{}
	var total int64
	for t := range s.all {
		if t.use != nil && s.Memory > 0 {
			bytes := t.use.Memory()
			byOrg[t.org] += float64(bytes) / float64(s.Memory)
			total += bytes
		}
	}
	return byOrg, float64(total) / float64(max(s.Memory, 1))
}

func (s *Slots) capped(runs int) bool { return s.MaxRuns > 0 && runs >= s.MaxRuns }

// mayOvertake reports whether an org gets a slot although all are taken. No run is ever
// stopped to make room, so this is what keeps one org from holding up the others for hours.
func (s *Slots) mayOvertake(org string) bool {
	return s.in[working] < 2*s.Size && s.working[org] < max(1, s.Size/4)
}

// Room returns what may be claimed now. It reserves nothing, as a claim may
// wait long, so a resumed attempt can put the worker one over.
func (s *Slots) Room() Room {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.room()
}

// AwaitRoom is Room, once a slot is free or ctx has ended.
func (s *Slots) AwaitRoom(ctx context.Context) (room Room) {
	_ = s.until(ctx, func() bool { // At the end of ctx, the last answer holds.
		room = s.room()
		return !room.None && room.SkipOrgs == nil
	})
	return room
}

func (s *Slots) room() (room Room) {
	active := len(s.all) - s.in[suspended]
	if s.capped(active) {
		return Room{None: true, Reason: fmt.Sprintf("it has as many runs as its --max-runs of %d allows", s.MaxRuns)}
	}
	if s.MaxWaiting > 0 && s.in[suspended] >= s.MaxWaiting {
		for workflow, count := range s.suspended {
			if count >= s.MaxWaiting/10 {
				room.ChildrenOnlyIDs = append(room.ChildrenOnlyIDs, workflow)
				room.Reason = fmt.Sprintf("it holds its --max-waiting of %d waiting runs, and takes no more of the workflows that have many of those", s.MaxWaiting)
			}
		}
	}
	if byOrg, all := s.memoryShares(); all >= tightShare {
		room.ChildrenOnly = all >= fullShare
		room.None = room.ChildrenOnly && active >= s.Size
		large := slices.DeleteFunc(slices.Collect(maps.Keys(byOrg)), func(org string) bool { return byOrg[org] <= muchShare })
		room.ChildrenOnlyIDs = append(room.ChildrenOnlyIDs, large...)
		if room.ChildrenOnly || len(large) > 0 {
			room.Reason = "its runs have taken most of its memory"
		}
	}
	if s.in[working]+s.in[resuming] >= s.Size {
		room.Reason, room.SkipOrgs = fmt.Sprintf("all of its %d slots are at work", s.Size), []string{}
		room.None = room.None || !s.mayOvertake("")
		for org := range s.working {
			if !s.mayOvertake(org) {
				room.SkipOrgs = append(room.SkipOrgs, org)
			}
		}
	}
	return room
}
