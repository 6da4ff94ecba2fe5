package journal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// Difference is where a program first departs from its recording.
type Difference struct {
	Text string
	// Line is the program's, and may be empty.
	Line string
	// Unanswered says that it is only a call which has no recorded end. A run that was stopped may have made that too.
	Unanswered bool
}

// Offline follows a program whose calls the journal answers if it can, and otherwise holds for good.
// Timers, fresh() and usage still execute, as they have no effect of their own. The journal's lock guards it.
type Offline struct {
	journal *Journal
	// open holds the keys of the calls that were open where the recording ends.
	open map[string]bool
	// held holds the calls that will get no answer, and blocked says that one of them blocks the program.
	held    map[*Entry]bool
	blocked bool
	// finished holds, by scope, the keys of the finished calls in the order of their ends, and writes those that are no reads.
	finished, writes map[string][]string
	calls, steps     uint32
	// lastLine is that of the last call.
	lastLine string
	first    *Difference
	differs  chan struct{}
}

// GoOffline must come before any call is opened.
func (j *Journal) GoOffline() *Offline {
	o := &Offline{
		journal: j, open: setOf(j.standing.last.GetOpen()), held: map[*Entry]bool{},
		finished: map[string][]string{}, writes: map[string][]string{}, differs: make(chan struct{}),
	}
	var keys []string
	for key, past := range j.past {
		// What a retry or a fork has kept may have ended before the call that now comes ahead of it.
		if isCall(key, past) && endOf(past) != nil && !j.standing.leftOut[key] && lastOf(past).Position > j.border() {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b string) int { return byPosition(lastOf(j.past[a]), lastOf(j.past[b])) })
	for _, key := range keys {
		scope := j.past[key][0].GetBegin().GetScope()
		o.finished[scope] = append(o.finished[scope], key)
		if !isRead(j.past[key]) {
			o.writes[scope] = append(o.writes[scope], key)
		}
	}
	j.offline = o
	return o
}

// border is the last position that another run, or another try of this one, wrote.
func (j *Journal) border() int64 { return max(j.inherited, j.retried, j.forked) }

func isRead(past []Recorded) bool {
	return kindOf(past) == Request && !startOf(past).GetStarted().GetWrite()
}

func labelOf(past []Recorded) string {
	return cmp.Or(startOf(past).GetStarted().GetLabel(), past[0].GetBegin().GetLabel(), kindOf(past)+"()")
}

// IsOffline reports whether calls are being held.
func (j *Journal) IsOffline() bool { return j.offline != nil }

// differ needs the lock.
func (o *Offline) differ(line, format string, args ...any) {
	o.note(&Difference{Text: fmt.Sprintf(format, args...), Line: line})
}

func (o *Offline) note(d *Difference) {
	if o.first == nil {
		d.Text, d.Line, o.first = o.journal.mask.Text(d.Text), o.journal.mask.Text(d.Line), d
		close(o.differs)
	}
}

// Depart holds a call that cannot be answered for a reason which the journal does not see, and notes that as a difference.
func (o *Offline) Depart(ctx context.Context, line, why string) error {
	o.journal.mu.Lock()
	o.held[new(Entry)] = true
	o.differ(line, "%s", why)
	o.journal.mu.Unlock()
	<-ctx.Done()
	return context.Cause(ctx)
}

// Differs is closed at the first difference.
func (o *Offline) Differs() <-chan struct{} { return o.differs }

// First returns that difference, or nil.
func (o *Offline) First() *Difference {
	o.journal.mu.Lock()
	defer o.journal.mu.Unlock()
	return o.first
}

// compare holds a call that has just been opened against the recording. It needs the lock.
func (o *Offline) compare(e *Entry) {
	if o == nil || isReading(e.begin.GetKind()) {
		return
	}
	o.lastLine = cmp.Or(e.line, o.lastLine)
	switch {
	case e.past != nil:
		o.calls++
		if e.begin.GetKind() == Step {
			o.steps++
		}
		o.compareOrder(e)
	case e.whyAfresh != "":
		o.differ(e.line, "This call cannot be answered from the recording: %s. It would run anew, as %s.", e.label, e.whyAfresh)
	case !o.open[e.key] && o.first == nil:
		o.note(o.unknown(e))
	}
}

// compareOrder wants each call that had ended before this one was made to have been made. Two reads may change places.
func (o *Offline) compareOrder(e *Entry) {
	j, scope, lists := o.journal, e.begin.GetScope(), o.finished
	if isRead(e.past) {
		lists = o.writes
	}
	for len(lists[scope]) > 0 && j.past[lists[scope][0]] == nil {
		lists[scope] = lists[scope][1:]
	}
	if len(lists[scope]) == 0 {
		return
	}
	if earlier := j.past[lists[scope][0]]; lastOf(earlier).Position <= e.begin.GetMadeAfter() {
		o.differ(e.line, "This call comes too soon: %s. The recorded run had first finished this one: %s.", e.label, labelOf(earlier))
	}
}

// unknown describes a call that matches no record, with the one that was recorded in its place.
func (o *Offline) unknown(e *Entry) *Difference {
	j, next := o.journal, ""
	for _, key := range j.unmade(j.standing.leftOut) {
		past := j.past[key]
		if past[0].GetBegin().GetScope() != e.begin.GetScope() {
			continue
		}
		if labelOf(past) == e.label {
			return &Difference{Line: e.line, Text: fmt.Sprintf("This call was recorded with other %s: %s.", argumentsOf(e.begin.GetKind()), e.label), Unanswered: true}
		}
		next = cmp.Or(next, labelOf(past))
	}
	d := &Difference{Line: e.line, Text: fmt.Sprintf("This call is not in the recording: %s.", e.label), Unanswered: true}
	if next != "" {
		d.Text += fmt.Sprintf(" The recorded run made this one next: %s.", next)
	}
	return d
}

func argumentsOf(kind string) string {
	switch kind {
	case Request:
		return "contents, in its body, its query or its headers"
	case Command:
		return "text, input or variables, or in another directory"
	case Agent:
		return "words in its prompt, or other options or tools"
	}
	return "arguments"
}

// hold is what becomes of a call that has no recorded end.
func (o *Offline) hold(ctx context.Context, e *Entry) error {
	o.journal.mu.Lock()
	o.held[e], o.blocked = true, o.blocked || e.ticket.exempt
	if !o.open[e.key] || e.whyAfresh != "" {
		why := cmp.Or(e.whyAfresh, "it had not ended, or what it got was too large to record")
		o.note(&Difference{Line: e.line, Text: fmt.Sprintf("The recording has no answer to this call, as %s: %s.", why, e.label), Unanswered: e.whyAfresh == ""})
		for outer := e.enclosing; outer != nil; outer = outer.enclosing {
			o.held[outer] = true // It waits for this one.
		}
	}
	o.journal.mu.Unlock()
	<-ctx.Done()
	return context.Cause(ctx)
}

// Held counts the calls that will get no answer. resting says that the program has
// done what follows from all of the others' answers, and blocked that it cannot even be asked.
func (o *Offline) Held() (calls int, resting, blocked bool) {
	resting = o.journal.turns.resting()
	o.journal.mu.Lock()
	defer o.journal.mu.Unlock()
	return len(o.held), resting, o.blocked
}

// Unmade names the first recorded call that the program has yet to make, if there is one.
func (o *Offline) Unmade() (label string, found bool) {
	j := o.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if keys := j.unmade(j.standing.leftOut); len(keys) > 0 {
		return labelOf(j.past[keys[0]]), true
	}
	return "", false
}

// LastLine returns that of the last call which the program made, or is empty.
func (o *Offline) LastLine() string {
	o.journal.mu.Lock()
	defer o.journal.mu.Unlock()
	return o.journal.mask.Text(o.lastLine)
}

// HoldsAllOpen reports whether every call that was open where the recording ends has been made again.
func (o *Offline) HoldsAllOpen() bool {
	o.journal.mu.Lock()
	defer o.journal.mu.Unlock()
	held := 0
	for e := range o.held {
		if o.open[e.key] {
			held++
		}
	}
	return held == len(o.open)
}

// Made counts the recorded calls that the program has made, and the steps among them.
func (o *Offline) Made() (calls, steps uint32) {
	o.journal.mu.Lock()
	defer o.journal.mu.Unlock()
	return o.calls, o.steps
}

// CompareResult holds what an inline tool has just given against what its model was told at a position.
func (e *Entry) CompareResult(tool string, position int64, recorded, now string) {
	if j := e.journal; j.offline != nil && position > j.border() {
		if now = j.mask.Text(now); now != recorded {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.offline.differ(e.line, "The tool %s gives the model another result. %s", tool, Contrast(recorded, now))
		}
	}
}

// Contrast quotes two texts from just before where they part.
func Contrast(recorded, now string) string {
	const before, most = 30, 200
	a, b, same := []rune(recorded), []rune(now), 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	quote := func(text []rune) string {
		from, to := max(0, same-before), min(len(text), same+most)
		shown := string(text[from:to])
		if from > 0 {
			shown = "…" + shown
		}
		if to < len(text) {
			shown += "…"
		}
		return shown
	}
	return fmt.Sprintf("Recorded: %s. Now: %s.", quote(a), quote(b))
}
