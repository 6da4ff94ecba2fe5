package journal

import (
	"cmp"
	"math"
	"slices"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
)

// kindReplaced says which agent of a fork has started in the place of one that it kept.
const kindReplaced = "replaced"

// keptAgent is an agent that a fork has from before its point.
type keptAgent struct {
	key   string
	begin *journalv1.Begin
	// ended is the position of its end, and above all others if it was under way.
	ended int64
	// write is its first, unless it made none or the fork's plan has listed that.
	write Recorded
	// called says that the program has made the same call, and replaced that an agent has started afresh for it.
	called, replaced bool
}

// keptAgents is what a fork of the same code needs to notice that an agent takes the place of one that
// had written. The journal's lock guards it.
type keptAgents struct {
	byKey map[string]*keptAgent
	// byScope holds them in the order of their calls.
	byScope map[string][]*keptAgent
	// sideBySide holds the scopes in which some overlapped, so that the fork may call them in another order.
	sideBySide map[string]bool
	// placed holds the keys of the agents that came from the point on, or have taken a place already.
	placed map[string]bool
}

// keepAgents notes the agents that are indexed at a fork's border. It finds their writes in
// the records before that, since a person's retry has dropped those from the index.
func (j *Journal) keepAgents(records []keyed, fork *journalv1.ForkBorder) {
	k := keptAgents{byKey: map[string]*keptAgent{}, byScope: map[string][]*keptAgent{}, sideBySide: map[string]bool{}, placed: setOf(fork.GetLaterAgents())}
	byWrote := map[string]*keptAgent{}
	for key, past := range j.past {
		if kindOf(past) != Agent {
			continue
		}
		begin, last := past[0].GetBegin(), lastOf(past)
		a := &keptAgent{key: key, begin: begin, ended: math.MaxInt64}
		if last.GetEnd() != nil {
			a.ended = last.Position
		}
		if last.GetSpoiled() == "" {
			byWrote[Hash(key, kindWrote)] = a
		}
		k.byKey[key], k.byScope[begin.GetScope()] = a, append(k.byScope[begin.GetScope()], a)
	}
	for _, r := range records {
		if a := byWrote[r.key]; a != nil {
			a.write = r.Recorded
		}
	}
	for scope, agents := range k.byScope {
		slices.SortFunc(agents, func(a, b *keptAgent) int {
			return cmp.Or(cmp.Compare(a.begin.GetMadeAfter(), b.begin.GetMadeAfter()), cmp.Compare(a.begin.GetOrder(), b.begin.GetOrder()))
		})
		for i, a := range agents[1:] {
			k.sideBySide[scope] = k.sideBySide[scope] || a.begin.GetMadeAfter() < agents[i].ended
		}
	}
	j.kept = k
}

// loadReplaced reads which places earlier attempts have filled.
func (j *Journal) loadReplaced() {
	if j.inherited >= j.forked { // A person has asked for what differs, with other code or with a retry.
		j.kept = keptAgents{}
	}
	for key, a := range j.kept.byKey {
		for _, r := range j.past[Hash(key, kindReplaced)] {
			// An agent that an earlier fork started afresh under its own key is kept like any other.
			if !j.BeforeFork(r) {
				a.replaced, j.kept.placed[r.GetValue()] = true, true
			} else if r.GetValue() != key {
				a.replaced = true
			}
		}
	}
}

// places returns the kept agents for which an agent that starts afresh may stand, the likeliest first. It needs the lock.
func (e *Entry) places() []*keptAgent {
	k := &e.journal.kept
	if k.placed[e.key] {
		return nil
	}
	if same := k.byKey[e.key]; same != nil {
		return []*keptAgent{same}
	}
	scope := e.begin.GetScope()
	if len(k.byScope[scope]) == 0 {
		return nil
	}
	k.byScope[scope] = slices.DeleteFunc(k.byScope[scope], func(a *keptAgent) bool { return a.called || a.replaced })
	places := slices.DeleteFunc(slices.Clone(k.byScope[scope]), func(a *keptAgent) bool { return a.begin.GetName() != e.begin.GetName() })
	if len(places) == 0 { // Its name may be what differs.
		places = k.byScope[scope]
	}
	if k.sideBySide[scope] {
		return places
	}
	return places[:min(1, len(places))]
}

// TakePlace has an agent that starts afresh in a fork stand for the kept one that it differs from, if there is one.
// If that may be one which had written, it changes nothing and returns the write, unless a person has allowed it.
func (e *Entry) TakePlace(allowed bool) (write Recorded, ask bool) {
	j := e.journal
	j.mu.Lock()
	places := e.places()
	if len(places) == 0 {
		j.mu.Unlock()
		return Recorded{}, false
	}
	if i := slices.IndexFunc(places, func(a *keptAgent) bool { return a.write.GetStarted() != nil }); i >= 0 && !allowed {
		defer j.mu.Unlock()
		return places[i].write, true
	}
	taken := places[0]
	taken.replaced, j.kept.placed[e.key] = true, true
	j.mu.Unlock()
	j.Named(kindReplaced, taken.key).AddSoon(&journalv1.Record{Kind: &journalv1.Record_Value{Value: e.key}})
	return Recorded{}, false
}
