package journal

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
)

// inherit indexes the records that a retry took over, less those that could pin
// its failure, and returns the rest. The runner has left out the failures of
// steps, agents and waits; what else goes depends on where it lies.
//
// Where a person has asked for the retry, all that is in doubt or differs runs anew.
// An automatic one keeps what is needed to ask about that.
func (j *Journal) inherit(records []keyed, name string, byPerson bool) (own []keyed) {
	border, position := borderOf(records, name), j.horizon
	if border < 0 {
		border = len(records)
		j.Named(kindRetry, name).AddSoon(&journalv1.Record{Kind: &journalv1.Record_Value{}})
	} else {
		position = records[border].Position
	}
	if byPerson {
		j.inherited = position
	}
	j.index(records[:border])
	j.prune(byPerson)
	j.renumber()
	return records[border:]
}

// borderOf finds a retry's first record, which marks the border for its later attempts, or returns -1.
func borderOf(records []keyed, name string) int {
	key := Hash(name, kindRetry)
	return slices.IndexFunc(records, func(r keyed) bool { return r.key == key })
}

func (j *Journal) prune(byPerson bool) {
	// lastUnit is the last record of a step, an agent or a question, and lastKept that of a write too.
	var lastUnit, lastKept int64
	for _, past := range j.past {
		last := past[len(past)-1]
		if kind := past[0].GetBegin().GetKind(); kind == Agent || (kind == Step || kind == Question) && last.GetEnd() != nil {
			lastUnit = max(lastUnit, last.Position)
		}
	}
	firstRedone := int64(math.MaxInt64)
	for key, past := range j.past {
		kind, last := past[0].GetBegin().GetKind(), past[len(past)-1]
		switch {
		case kind == KindUnrecorded && byPerson:
			delete(j.past, key)
		case isEffect(kind) && redone(past, lastUnit), kind == Step && last.GetEnd() == nil:
			if byPerson || !isCutOff(past) || !startOf(past).GetStarted().GetAsks() {
				delete(j.past, key)
			}
			j.redone[key] = true
			firstRedone = min(firstRedone, past[0].Position)
		case kind == Agent && last.GetEnd() == nil:
			firstRedone = min(firstRedone, past[0].Position)
		case !isReading(kind) && last.GetEnd() != nil:
			lastKept = max(lastKept, last.Position)
		}
	}
	lastKept = max(lastKept, lastUnit)
	for key, past := range j.past {
		switch past[0].GetBegin().GetKind() {
		case Timer, Usage: // It may be the timeout of a call that is made again, or why the run gave up.
			if past[0].Position > min(firstRedone, lastKept) {
				delete(j.past, key)
			}
		case KindStopped: // What is made again needs its servers, and one may have crashed.
			j.past[key] = slices.DeleteFunc(past, func(r Recorded) bool { return r.Position > min(firstRedone, lastKept) })
		case KindTape: // What is kept may hold its readings, and must match again.
			j.past[key] = slices.DeleteFunc(past, func(r Recorded) bool { return r.Position > lastKept && r.GetTape().GetEncrypted() == nil })
		}
	}
	maps.DeleteFunc(j.past, func(_ string, past []Recorded) bool { return len(past) == 0 })
}

// redone reports whether a retry makes a request or a command again.
func redone(past []Recorded, lastUnit int64) bool {
	end := past[len(past)-1].GetEnd()
	status := int(end.GetOutcome().GetStatus())
	switch {
	case end == nil || end.GetOutcome().GetError() != "":
		return true
	case past[0].GetBegin().GetKind() == Command:
		return status != 0
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return true
	}
	// A write that was refused has changed nothing, and so counts as a read.
	succeededWrite := startOf(past).GetStarted().GetWrite() && status < http.StatusBadRequest
	return !succeededWrite && past[0].Position > lastUnit
}

// renumber has equal calls meet the kept entries first. If a client got a 500 and
// sent the same request again with success, its first try now gets that success.
func (j *Journal) renumber() {
	j.numbers = map[string][]int{}
	keys := slices.SortedFunc(maps.Keys(j.past), func(a, b string) int { return cmp.Compare(j.past[a][0].Position, j.past[b][0].Position) })
	for _, key := range keys {
		base, digits, _ := strings.Cut(key, "-")
		if number, err := strconv.Atoi(digits); err == nil && isEffect(j.past[key][0].GetBegin().GetKind()) {
			j.numbers[base] = append(j.numbers[base], number)
		}
	}
	for base, numbers := range j.numbers {
		// The numbers of the entries that went come next, since later readings of the clock hang on them.
		kept := slices.Sorted(slices.Values(numbers))
		for number := 1; number < kept[len(kept)-1]; number++ {
			if _, found := slices.BinarySearch(kept, number); !found {
				j.numbers[base] = append(j.numbers[base], number)
			}
		}
	}
}
