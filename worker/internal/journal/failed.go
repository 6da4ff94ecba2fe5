package journal

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// fate is what a retry does with a call that failed.
type fate int

const (
	undecided fate = iota
	// redo makes the call again, and keep has the program meet the same failure.
	redo
	keep
	// doubt counts the call as cut off, so that a person is asked.
	doubt
)

// verdict decides about the failures in the journal that one retry took over.
type verdict struct {
	*Journal
	retry    retry
	lastUnit int64
	fates    map[string]fate
	// answeredBy holds, by the owner of the calls within it, the agent that has a tool call's result.
	answeredBy map[string]string
	// successes holds, by owner, the keys of the calls that had an effect, in the order in which they were made.
	successes map[string][]string
	// wentOn holds, for a failure, the first of those that the program made after it had heard of the failure.
	wentOn map[string]string
	// lastFailure is the end of the last failure that the program did not go on from.
	lastFailure int64
	// risky describes the failures that a person is asked or told about.
	risky []Recovery
}

// Recovery is a call that failed, and what the program did next, perhaps in its place.
type Recovery struct {
	Failed, Next string
	// Position is that of the failure.
	Position int64
}

func (r Recovery) String() string { return fmt.Sprintf("%s, followed by %s", r.Failed, r.Next) }

// judge returns the fate of each call that failed, and the failures that it is a risk to redo.
func (j *Journal) judge(r retry, lastUnit int64) (map[string]fate, []Recovery) {
	v := &verdict{
		Journal: j, retry: r, lastUnit: lastUnit, fates: map[string]fate{},
		answeredBy: map[string]string{}, successes: map[string][]string{}, wentOn: map[string]string{},
	}
	for key, past := range j.past {
		switch started := startOf(past).GetStarted(); {
		case v.failed(past):
			v.fates[key] = undecided
		case endOf(past) == nil && !isChild(kindOf(past)): // It was cut off, whereas a child goes on.
		case v.acts(key) && !j.repeatable(started.GetHost(), uint16(started.GetPort())):
			owner := past[0].GetBegin().GetOwner()
			v.successes[owner] = append(v.successes[owner], key)
		}
		for _, owner := range finishedToolCalls(key, past) {
			v.answeredBy[owner] = key
		}
	}
	for _, keys := range v.successes {
		slices.SortFunc(keys, func(a, b string) int {
			return cmp.Or(cmp.Compare(madeAfter(j.past[a]), madeAfter(j.past[b])), byPosition(j.past[a][0], j.past[b][0]))
		})
	}
	for key := range v.fates {
		if later := v.successesAfter(key); len(later) > 0 && v.acts(key) {
			v.wentOn[key] = later[0]
		} else {
			v.lastFailure = max(v.lastFailure, lastOf(j.past[key]).Position)
		}
	}
	for key := range v.fates {
		v.fateOf(key)
	}
	for key, past := range j.past {
		// A timer of a finished tool call may have decided what it did.
		if _, answered := v.answeredBy[past[0].GetBegin().GetOwner()]; answered && isReading(kindOf(past)) && v.fates[key] == undecided {
			v.fates[key] = keep
		}
	}
	slices.SortFunc(v.risky, func(a, b Recovery) int { return cmp.Compare(a.Position, b.Position) })
	return v.fates, v.risky
}

func (v *verdict) failed(past []Recorded) bool {
	outcome := endOf(past).GetOutcome()
	if threw(past) || endOf(past) == nil || !isEffect(kindOf(past)) {
		return threw(past)
	}
	isGood := kindOf(past) == Request && outcome.GetStatus() < http.StatusBadRequest || outcome.GetStatus() == 0
	return (!isGood || outcome.GetError() != "") && redone(past, v.lastUnit)
}

// acts reports whether a call may have an effect: it is a write, a command, a step, a child, or an agent that made one.
func (v *verdict) acts(key string) bool {
	past := v.past[key]
	return startOf(past).GetStarted().GetWrite() && !endOf(past).GetOutcome().GetAgain() ||
		isChild(kindOf(past)) || kindOf(past) == Agent && v.past[Hash(key, kindWrote)] != nil
}

// successesAfter returns the successes of a failure's owner, from the first that can be the program's answer to it.
func (v *verdict) successesAfter(key string) []string {
	begin := v.past[key][0].GetBegin()
	all := v.successes[begin.GetOwner()]
	i, _ := slices.BinarySearchFunc(all, lastOf(v.past[key]).Position, func(other string, position int64) int {
		return cmp.Compare(madeAfter(v.past[other]), position)
	})
	for i < len(all) && sideBySide(begin.GetPath(), v.past[all[i]][0].GetBegin().GetPath()) {
		i++
	}
	return all[i:]
}

// fateOf is undecided for a call that did not fail.
func (v *verdict) fateOf(key string) fate {
	f, failed := v.fates[key]
	if failed && f == undecided {
		v.fates[key] = redo // The program names its scopes, and so could have a call enclose itself.
		f = v.decide(key)
		v.fates[key] = f
	}
	return f
}

func (v *verdict) decide(key string) fate {
	past := v.past[key]
	position, outcome := lastOf(past).Position, endOf(past).GetOutcome()
	finished, abandoned := v.surroundings(key)
	next, wentOn := v.wentOn[key]
	isFinal := outcome.GetFinal() || endOf(past).GetReply().GetError().GetFatal()
	switch {
	case finished, !v.retry.byPerson && (isFinal || v.accepted[position]):
		return keep
	case wentOn && baseOf(next) == baseOf(key): // renumber has the call meet that success.
		return redo
	case !wentOn || abandoned:
		if outcome.GetTimedOut() && startOf(past).GetStarted().GetAsks() && !v.retry.byPerson {
			return doubt
		}
		return redo
	case !v.retry.byPerson && !v.retry.isLast && v.lastFailure > lastOf(v.past[next]).Position:
		return keep // This try can end differently without it. If it does not, a later one asks.
	}
	v.risky = append(v.risky, Recovery{Failed: v.labelOf(key), Next: v.labelOf(next), Position: position})
	if !v.retry.byPerson && v.retry.answer != AnswerRedo {
		v.accepted[position] = v.retry.answer == AnswerKeep
		return keep
	}
	// Whoever chose this is not asked again about what follows from it.
	delete(v.past, Hash(key, kindWrote))
	for _, later := range v.successesAfter(key) {
		v.waived[v.past[later][0].Position] = true
	}
	return redo
}

// surroundings reports whether a call lies within work whose result is kept, or within an agent that starts afresh.
func (v *verdict) surroundings(key string) (finished, abandoned bool) {
	for range len(v.past) { // The bound is for a call that encloses itself.
		begin := v.past[key][0].GetBegin()
		agent, answered := v.answeredBy[begin.GetOwner()]
		key, _, _ = strings.Cut(cmp.Or(agent, begin.GetPath()), "/")
		outer := v.past[key]
		if outer == nil {
			break
		}
		f := v.fateOf(key)
		isKept := f == keep || f == undecided && (endOf(outer) != nil || hasOutcomeFact(outer))
		switch {
		case kindOf(outer) == Agent && f == redo && !endOf(outer).GetResumable():
			return false, true
		case answered || isKept:
			return true, false
		}
	}
	return false, false
}

func (v *verdict) labelOf(key string) string {
	past := v.past[key]
	return cmp.Or(startOf(past).GetStarted().GetLabel(), past[0].GetBegin().GetLabel(), kindOf(past)+"()")
}

// finishedToolCalls returns the owners of the calls within an agent's tool calls that have a result.
func finishedToolCalls(key string, past []Recorded) (owners []string) {
	answered := map[[2]string]bool{}
	add := func(within, id string) {
		owners = append(owners, ownerOf(scopeIn(key, past[0].GetBegin(), within, id)))
	}
	for _, r := range slices.Backward(past) {
		for _, result := range r.GetResults().GetResults() {
			answered[[2]string{r.GetWithin(), result.GetCallId()}] = true
			add(r.GetWithin(), result.GetCallId())
		}
		if code := r.GetCodeCall(); code != nil && answered[[2]string{r.GetWithin(), code.GetToolCallId()}] {
			add(r.GetWithin(), code.GetCall().GetId())
		}
	}
	return owners
}

// sideBySide reports whether two scopes of one owner lie in different branches of one parallel().
func sideBySide(a, b string) bool {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	part := a[strings.LastIndexByte(a[:same], '/')+1 : same]
	// A branch is "/NUMBER.INDEX", so they part within an index, or where only one of two indexes ends.
	goesOn := func(scope string) bool { return same < len(scope) && scope[same] != '/' }
	return strings.Contains(part, ".") && (goesOn(a) || goesOn(b))
}

// madeAfter is the last position that the program can have heard of when it made a call.
func madeAfter(past []Recorded) int64 {
	if begin := past[0].GetBegin(); begin.MadeAfter != nil {
		return begin.GetMadeAfter()
	}
	return past[0].Position - 1
}

// hasOutcomeFact reports whether an entry of a declarative workflow is finished; see package facts.
func hasOutcomeFact(past []Recorded) bool {
	return strings.HasPrefix(lastOf(past).GetFactJson(), `{"outcome":`)
}

func baseOf(key string) string {
	base, _, _ := strings.Cut(key, "-")
	return base
}
