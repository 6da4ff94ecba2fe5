package journal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/report"
)

// What a person may answer about Recoveries, besides failing the run.
const (
	AnswerRedo = "retry"
	AnswerKeep = "keep"
)

// retry is one retry of a run.
type retry struct {
	name string
	// isLast says that no automatic retry can follow this one.
	byPerson, isLast bool
	// answer is what a person has said about its Recoveries, if anything.
	answer string
}

// inherit indexes the records that a retry took over, less those that could pin
// its failure, and returns the rest. The runner has left out the failures of a
// declarative workflow's nodes; what else goes depends on where it lies.
//
// Where a person has asked for the retry, all that is in doubt or differs runs anew.
// An automatic one keeps what is needed to ask about that.
func (j *Journal) inherit(records []keyed, r retry) (own []keyed) {
	border, position := borderOf(records, r.name), j.horizon
	isNew := border < 0
	if isNew {
		border = len(records)
		j.Named(kindRetry, r.name).AddSoon(&journalv1.Record{Kind: &journalv1.Record_Value{}, Border: r.border()})
	} else {
		position = records[border].Position
	}
	j.answerName = r.name + " answer"
	if i := borderOf(records, j.answerName); i >= 0 {
		r.answer = records[i].GetValue()
	}
	j.index(records[:border])
	lastUnit := j.lastUnit()
	fates, risky := j.judge(r, lastUnit)
	j.prune(r.byPerson, lastUnit, fates)
	j.renumber()
	if r.byPerson {
		j.inherited = position
		if isNew && len(risky) > 0 {
			j.log.Emit(report.Notice("MAY_REPEAT", "This failed, and is made again although the program had gone on from it: %s. "+
				"If what followed took its place, both now have their effect.", List(risky)))
		}
		return records[border:]
	}
	j.retried, j.recoveries = position, risky
	if r.answer != "" {
		j.recoveries = nil
	}
	return records[border:]
}

// Recoveries returns the failures that an automatic retry keeps until a person has been asked.
func (j *Journal) Recoveries() []Recovery { return j.recoveries }

// Resolve records the answer about Recoveries. To redo them takes another attempt, so it then ends this one.
func (j *Journal) Resolve(ctx context.Context, answer string) error {
	err := j.Named(kindRetry, j.answerName).Add(&journalv1.Record{Kind: &journalv1.Record_Value{Value: answer}})(ctx)
	if err != nil || answer != AnswerRedo {
		return err
	}
	j.Abort(ErrStartOver)
	return ErrStartOver
}

// maxListed is how many effects a question or a notice names.
const maxListed = 10

// List names some effects for a person.
func List[T any](effects []T) string {
	var labels []string
	for _, effect := range effects[:min(len(effects), maxListed)] {
		labels = append(labels, fmt.Sprint(effect))
	}
	if len(effects) > maxListed {
		labels = append(labels, fmt.Sprintf("and %d more", len(effects)-maxListed))
	}
	return strings.Join(labels, "; ")
}

// borderOf finds a retry's first record, which marks the border for its later attempts, or returns -1.
func borderOf(records []keyed, name string) int {
	key := Hash(name, kindRetry)
	return slices.IndexFunc(records, func(r keyed) bool { return r.key == key })
}

// lastUnit is the position of the last record of a step, an agent or a question that did not fail.
func (j *Journal) lastUnit() (position int64) {
	for _, past := range j.past {
		if threw(past) {
			past = withoutFailure(past)
		}
		if len(past) == 0 {
			continue
		}
		if kind := kindOf(past); kind == Agent || (kind == Step || kind == Question) && endOf(past) != nil {
			position = max(position, lastOf(past).Position)
		}
	}
	return position
}

// withoutFailure returns the records that a call which threw goes on from.
func withoutFailure(past []Recorded) []Recorded {
	if endOf(past).GetResumable() {
		return past[:len(past)-1]
	}
	return nil
}

func (j *Journal) prune(byPerson bool, lastUnit int64, fates map[string]fate) {
	for key, f := range fates {
		switch past := j.past[key]; {
		case f == keep:
			j.waived[past[0].Position] = true
		case f == doubt:
			j.past[key] = past[:len(past)-1]
		case threw(past):
			j.past[key], j.redone[key] = withoutFailure(past), true
		}
	}
	maps.DeleteFunc(j.past, func(_ string, past []Recorded) bool { return len(past) == 0 })
	// lastKept is the last record of a unit or a write.
	lastKept, firstRedone := int64(0), int64(math.MaxInt64)
	for key, past := range j.past {
		kind, last := kindOf(past), lastOf(past)
		switch {
		case fates[key] == keep:
			lastKept = max(lastKept, last.Position)
		case byPerson && (kind == KindUnrecorded || kind == KindTimedWrite || kind == kindWrote):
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
			if past[0].Position > min(firstRedone, lastKept) && fates[key] != keep {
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

// renumber has equal requests, commands and children meet the kept entries first. If a client got a 500 and
// sent the same request again with success, its first try now gets that success.
func (j *Journal) renumber() {
	j.numbers = map[string][]int{}
	keys := slices.SortedFunc(maps.Keys(j.past), func(a, b string) int { return cmp.Compare(j.past[a][0].Position, j.past[b][0].Position) })
	for _, key := range keys {
		base, digits, _ := strings.Cut(key, "-")
		if number, err := strconv.Atoi(digits); err == nil && (isEffect(kindOf(j.past[key])) || isChild(kindOf(j.past[key]))) {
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
