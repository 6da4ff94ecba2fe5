package journal

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
)

const (
	kindStanding  = "standing"
	kindVariables = "variables"
)

// standing is what a run notes, as it is parked or ends, for a replay that must come to the same place.
type standing struct {
	entry, variables *Entry
	// last and lastVariables are the latest that any attempt has noted.
	last          *journalv1.Standing
	lastVariables string
	// leftOut holds the keys that last lists as such.
	leftOut map[string]bool
	// entered holds the owners of the scopes whose functions a resumed attempt has called.
	entered map[string]bool
}

func (j *Journal) loadStanding() {
	s := &j.standing
	s.entry, s.variables, s.entered = j.Named(kindStanding), j.Named(kindVariables), map[string]bool{ownerOf(""): true}
	for _, record := range s.entry.Past() {
		s.last = record.GetStanding()
	}
	for _, record := range s.variables.Past() {
		s.lastVariables = record.GetValue()
	}
	s.leftOut = setOf(s.last.GetLeftOut())
}

func setOf(keys []string) map[string]bool {
	set := map[string]bool{}
	for _, key := range keys {
		set[key] = true
	}
	return set
}

// Standing returns where an earlier attempt stood when it was last parked or ended, or nil.
func (j *Journal) Standing() *journalv1.Standing { return j.standing.last }

// Variables returns the environment's variables as they were then, or nil if none were noted.
func (j *Journal) Variables() (variables map[string]string) {
	_ = json.Unmarshal([]byte(j.standing.lastVariables), &variables) // The text is empty if there is no record.
	return variables
}

// NoteVariables records them if they have changed. None may hold a secret. Call it from the goroutine that calls NoteStanding.
func (j *Journal) NoteVariables(variables map[string]string) {
	text, _ := json.Marshal(variables) // Strings always encode.
	if s := &j.standing; string(text) != s.lastVariables {
		s.lastVariables = string(text)
		s.variables.AddToThisRun(&journalv1.Record{Kind: &journalv1.Record_Value{Value: s.lastVariables}}, false)
	}
}

// NoteStanding completes s with the calls that are open or were left out, and records it.
func (j *Journal) NoteStanding(s *journalv1.Standing) Stored {
	j.mu.Lock()
	for key, e := range j.open {
		if !isReading(e.begin.GetKind()) {
			s.Open = append(s.Open, key)
		}
	}
	s.LeftOut = j.unmade(nil)
	waits := len(s.GetOpen())+len(s.GetTimers()) > 0
	if !waits && len(s.GetLeftOut()) == 0 && j.standing.last == nil { // Most runs end so.
		j.mu.Unlock()
		return noWait
	}
	j.standing.last = s
	j.mu.Unlock()
	return j.standing.entry.AddToThisRun(&journalv1.Record{Kind: &journalv1.Record_Standing{Standing: s}}, waits)
}

// Enter notes that the program's function with a scope is called, so that the calls which were recorded in it are due.
func (j *Journal) Enter(scope string) {
	if !j.Resuming() {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.standing.entered[ownerOf(scope)] = true
}

// unmade returns the keys of the recorded calls that the program has not made, in their order,
// less some. The calls within a function that has not been called do not count. It needs the lock.
func (j *Journal) unmade(except map[string]bool) []string {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(j.past)), func(key string) bool {
		return except[key] || !isCall(key, j.past[key]) || !j.standing.entered[j.past[key][0].GetBegin().GetOwner()]
	})
	slices.SortFunc(keys, func(a, b string) int { return byPosition(j.past[a][0], j.past[b][0]) })
	return keys
}

// isCall is false for a named entry, whose key has no number, and for a reading.
func isCall(key string, past []Recorded) bool {
	return strings.Contains(key, "-") && !isReading(kindOf(past))
}

// Length is the journal's last position.
func (j *Journal) Length() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.length
}

// ReplayTook returns how long a resumed program took from its first call until it needed more than its journal, or 0.
func (j *Journal) ReplayTook() time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	return max(0, j.caughtUpAt.Sub(j.firstOpenedAt))
}

// CaughtUp says that the program is known to have got to where earlier attempts were, though it has made no new call.
func (j *Journal) CaughtUp() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.live = true
}

// Unkept names an open call that a later attempt would have to start afresh, if there is one.
func (j *Journal) Unkept() (label string, found bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.open {
		if e.discarded {
			return e.label, true
		}
	}
	return "", false
}
