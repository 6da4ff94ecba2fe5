package journal

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal/canonical"
	"github.com/trestle-run/trestle/worker/internal/report"
)

// The kinds of entry that have rules of their own.
const (
	Agent    = "agent"
	Step     = "step"
	Question = "humanInput"
	Request  = "request"
	Command  = "command"
	Timer    = "timer"
	Fresh    = "fresh"
	Usage    = "usage"
	// KindTape holds all that the program read of the clock and of randomness.
	KindTape = "tape"
	// KindPrinted holds the hashes of the lines that are in the log.
	KindPrinted = "printed"
	// KindStopped holds the marks of the commands whose servers have ended.
	KindStopped = "stopped"
	// KindFailedBranches holds the hashes of the branches of parallel() whose failures are in the log.
	KindFailedBranches = "failed-branches"
	// KindTags holds the hashes of the calls of tag().
	KindTags = "tags"
	// KindFailures holds the hashes of the children that failed, and of the questions that timed out.
	KindFailures = "failures"
	// KindUnrecorded holds the effects that could not be recorded.
	KindUnrecorded = "unrecorded"
	// KindTimedWrite marks a tool of a declarative workflow that runs under a slot's timeout.
	KindTimedWrite = "timed-write"
	// kindWrote says that an agent has had an effect outside the run.
	kindWrote   = "wrote"
	kindRetry   = "retry"
	kindBackoff = "backoff"
)

// Call is what identifies a call.
type Call struct {
	// Kind is part of the key, and so must never change.
	Kind string
	// Label names the call in events. It defaults to the kind.
	Label string
	// Name is what a fork calls the point, if the call is one and has a name.
	Name string
	// Scope is the program's name for where the call was made. It begins with
	// the key of the enclosing call, if there is one, and a slash.
	Scope string
	// Line is where the program made it, if that is known.
	Line string
	// Args are hashed once their secrets are masked.
	Args proto.Message
	// Digest stands for any argument that is too large for Args.
	Digest string
	// Blind says that the call depends on more than Args shows, so that equal
	// calls which overlap cannot be told apart.
	Blind bool
	// Blocking says that the program hears nothing else until this call is answered, so it takes no turn.
	Blocking bool
}

// Entry is one call's part of the journal.
type Entry struct {
	journal *Journal
	// base is the hash that equal calls share, and key adds the number.
	base, key  string
	number     int
	label      string
	line       string
	ticket     ticket
	checkpoint *journalv1.Checkpoint
	outcome    *journalv1.Outcome
	// whyAfresh is what a notice will say if the call executes although it was recorded.
	whyAfresh string
	// enclosing is the open call that this one lies in. An agent has wrote; see NoteWrite.
	enclosing, wrote *Entry
	hasWritten       atomic.Bool

	// The journal's lock guards these.
	past  []Recorded
	begin *journalv1.Begin
	// begun says that the journal holds begin, and discarded that it gets no more records.
	begun, discarded bool
	// explained says that the caller chose to start afresh, so no stale entry is the reason.
	explained bool
	floor     int64
	resumable bool
}

// Open returns a call's entry, which must then be given to Do, or closed. Call
// it from one goroutine, in the program's order, which numbers equal calls.
func (j *Journal) Open(call Call) *Entry {
	args := proto.Clone(call.Args)
	j.mask.Pass(args)
	encoded := canonical.Encode(args)
	scope := Hash(call.Scope)
	e := &Entry{
		journal: j, base: Hash(call.Kind, scope, string(encoded), call.Digest),
		label: cmp.Or(call.Label, call.Kind+"()"), line: call.Line,
	}
	e.ticket.exempt = call.Blocking
	enclosingKey, _, _ := strings.Cut(call.Scope, "/")

	j.mu.Lock()
	if len(j.counts) == 0 {
		j.firstOpenedAt = time.Now()
	}
	j.counts[e.base]++
	e.number = j.counts[e.base]
	if kept := j.numbers[e.base]; e.number <= len(kept) {
		e.number = kept[e.number-1]
	}
	e.key = fmt.Sprintf("%s-%d", e.base, e.number)
	e.begin = j.newBegin(call.Kind, scope, ownerOf(call.Scope))
	e.begin.Path, e.begin.MadeAfter = call.Scope, new(j.length)
	if j.opened++; call.Kind == Agent || call.Kind == Step || call.Kind == Question {
		e.begin.Name, e.begin.Order = j.mask.Text(call.Name), j.opened
	}
	if call.Kind == Agent || isChild(call.Kind) {
		e.begin.Label = j.mask.Text(call.Label)
	}
	if e.enclosing = j.open[enclosingKey]; e.enclosing != nil {
		e.ticket.parent = &e.enclosing.ticket
	}
	j.open[e.key] = e
	j.claim(e)
	if kept := j.kept.byKey[e.key]; kept != nil {
		kept.called = true
	}
	if call.Blind {
		j.spoilOverlapping(e)
	}
	j.offline.compare(e)
	j.mu.Unlock()

	if call.Kind == Agent {
		e.wrote = j.Named(kindWrote, e.key)
		e.wrote.PartOf(e)
	}
	j.turns.arrive(&e.ticket, e.past)
	return e
}

// newBegin describes an execution that starts in this attempt.
func (j *Journal) newBegin(kind, scope, owner string) *journalv1.Begin {
	return &journalv1.Begin{Kind: kind, Scope: scope, Owner: cmp.Or(owner, ownerOf("")), Nonce: rand.Text(), Horizon: j.horizon}
}

// claim gives e the records that have its key, if they can be used.
func (j *Journal) claim(e *Entry) {
	past := j.past[e.key]
	if past == nil {
		return
	}
	delete(j.past, e.key)
	j.unclaimed[groupOf(past[0].GetBegin())]--
	delete(j.writes[groupOf(past[0].GetBegin())], e.key)
	switch last := past[len(past)-1]; {
	case last.GetSpoiled() != "":
		e.whyAfresh = last.GetSpoiled()
	case e.begin.GetKind() == Agent && last.Position <= j.floor:
		e.whyAfresh = "an agent before it started afresh and changed files, and it must see the new work"
	default:
		e.past, e.begin, e.begun = past, past[0].GetBegin(), true
	}
}

// spoilOverlapping spoils equal calls that overlap: after a restart, each might get the other's entry.
func (j *Journal) spoilOverlapping(e *Entry) {
	const why = "it overlapped with an equal call that has tools of its own, and the two cannot be told apart; " +
		"give each a name, or a branch of parallel()"
	twins := j.blind[e.base]
	j.blind[e.base] = append(twins, e)
	if len(twins) == 0 {
		return
	}
	if e.past != nil {
		e.restart(why)
	}
	twins[0].spoil(why) // Any others were spoiled as they came.
	e.spoil(why)
}

// Key is the same for the same call in every attempt, and unique in the run.
// It is at most 100 lower-case letters, digits and hyphens.
func (e *Entry) Key() string { return e.key }

// Number counts the equal calls in the entry's scope, from 1.
func (e *Entry) Number() int { return e.number }

// Past returns what earlier attempts recorded of the call.
func (e *Entry) Past() []Recorded { return e.past }

// Known reports whether an earlier attempt made the call, even if its records are of no use.
func (e *Entry) Known() bool { return e.past != nil || e.whyAfresh != "" || e.journal.redone[e.key] }

// Begin describes the entry.
func (e *Entry) Begin() *journalv1.Begin { return e.begin }

// Describe adds to what an agent's first record says of it.
func (e *Entry) Describe(number uint32, instructions []string) {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	e.begin.AgentNumber = number
	for _, part := range instructions {
		e.begin.Instructions = append(e.begin.Instructions, e.journal.mask.Text(part))
	}
}

// Scope names a place within this execution of the call.
func (e *Entry) Scope(parts ...string) string { return scopeIn(e.key, e.begin, parts...) }

func scopeIn(key string, begin *journalv1.Begin, parts ...string) string {
	return key + "/" + Hash(append(parts, begin.GetNonce())...)
}

// Forget has the call execute afresh, and says why if there is a reason.
func (e *Entry) Forget(why string) {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	e.explained = true
	e.restart(why)
}

// restart drops what was recorded. The entry's next record voids it for later attempts too.
func (e *Entry) restart(why string) {
	e.past, e.whyAfresh = nil, why
	before := e.begin
	e.begin, e.begun = e.journal.newBegin(before.GetKind(), before.GetScope(), before.GetOwner()), false
	e.begin.Path, e.begin.MadeAfter, e.begin.Label = before.GetPath(), before.MadeAfter, before.GetLabel()
	e.begin.Name, e.begin.Order = before.GetName(), before.GetOrder()
}

// Close ends the entry's part in the order of answers. Do does it too.
func (e *Entry) Close() {
	e.journal.mu.Lock()
	delete(e.journal.open, e.key)
	if twins := e.journal.blind[e.base]; twins != nil {
		e.journal.blind[e.base] = slices.DeleteFunc(twins, func(twin *Entry) bool { return twin == e })
	}
	e.journal.mu.Unlock()
	e.journal.turns.rank(&e.ticket, unranked)
}

// explain says why a call executes although the run has done something like it.
func (e *Entry) explain() {
	j := e.journal
	j.mu.Lock()
	why, similar := e.whyAfresh, groupOf(e.begin)
	if isEffect(similar.kind) || isReading(similar.kind) || j.offline != nil {
		j.mu.Unlock()
		return // A different read simply runs, and a person is asked about a different write.
	}
	if why == "" && e.past == nil && !e.explained && j.unclaimed[similar] > 0 {
		j.unclaimed[similar]-- // One stale entry explains one call.
		why = "its arguments match no call that was recorded. " +
			"If they hold something that changes, such as the attempt's number, get that from step()"
		if similar.kind == Step {
			why = "a step of another name was recorded here, and none of this one"
		}
	}
	j.mu.Unlock()
	if why != "" {
		j.log.Emit(report.Notice("RUNS_ANEW", "%s runs anew: %s.", e.label, why))
	}
}
