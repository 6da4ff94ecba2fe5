package program

import (
	"context"
	"slices"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/doubt"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// resume settles every doubt about earlier attempts, and adds what the program needs of them to start.
// A question that came later would run out the timeouts of the program's own clients.
func (p *Program) resume(ctx context.Context, start *hostv1.Start) error {
	if recoveries := p.Journal.Recoveries(); len(recoveries) > 0 && p.Offline == nil {
		answer, err := p.Doubts.Choose(ctx, doubt.Recovered(recoveries))
		if err != nil {
			return err
		}
		if err := p.Journal.Resolve(ctx, answer); err != nil {
			return err
		}
	}
	cutOff, lost := p.Journal.Doubts()
	if p.Assignment.GetDeclarative() { // Its tools are units, and nothing within them is recorded but their calls.
		return p.settleDoubts(ctx, cutOff, doubt.CutOff)
	}
	// Only the journal can tell if an older worker ran it under a new runner.
	predates := p.Assignment.GetPredatesRecording() || p.Journal.PredatesRecording()
	start.FiredTimers = p.Journal.FiredTimers()
	for _, id := range start.GetFiredTimers() {
		p.firedTimers[id] = true
	}
	p.tape, p.printed.entry, p.unrecorded.entry = p.Journal.Named(journal.KindTape), p.Journal.Named(journal.KindPrinted), p.Journal.Named(journal.KindUnrecorded)
	p.background.load(p.Journal.Named(journal.KindStopped))
	for _, record := range p.tape.Past() {
		if !record.Lost {
			start.Tapes = append(start.Tapes, record.GetTape())
		}
	}
	if p.Assignment.GetVariant().GetReplay() == nil { // A replay has a log of its own.
		for _, record := range p.printed.entry.Past() {
			p.printed.before[record.GetValue()]++
		}
	}
	if p.Assignment.GetWoken() {
		start.TimersDue, p.loggedPhases = p.Journal.Standing().GetTimers(), p.Journal.Standing().GetPhases()
		if p.Offline == nil {
			p.overdue.load(p.Journal.Standing(), p.Assignment.GetWaitEnds(), time.Now())
		}
	}
	start.WantsLines = p.Refused != nil
	if predates {
		p.notice("NOT_RECORDED", "This run began under a release that did not record requests and commands, "+
			"so those that the program makes outside a step run again, this once.")
		p.tape.AddSoon(&journalv1.Record{Kind: &journalv1.Record_Tape{Tape: new(hostv1.Tape)}})
	}
	if err := p.settleDoubts(ctx, latestOfEach(p.unrecorded.entry.Past()), doubt.NotRecorded); err != nil {
		return err
	}
	if err := p.settleDoubts(ctx, cutOff, doubt.CutOff); err != nil {
		return err
	}
	p.connects.watched = p.watchConnects(ctx)
	start.ConnectsWatched = p.connects.watched
	return p.settleDoubts(ctx, lost, doubt.AnswersLost)
}

func (p *Program) settleDoubts(ctx context.Context, starts []journal.Recorded, question func([]journal.Recorded) doubt.Question) error {
	if len(starts) == 0 || p.Offline != nil { // Offline, nothing is done again.
		return nil
	}
	return p.Doubts.Ask(ctx, question(starts))
}

// latestOfEach leaves out the effects that a later attempt has noted again.
func latestOfEach(records []journal.Recorded) (last []journal.Recorded) {
	seen := map[string]bool{}
	for _, record := range slices.Backward(records) {
		if label := record.GetStarted().GetLabel(); !seen[label] {
			seen[label], last = true, append(last, record)
		}
	}
	slices.Reverse(last)
	return last
}

// ReadAnew reports, after Serve, whether the program read the clock or drew randomness beyond what was recorded.
func (p *Program) ReadAnew() bool { return p.readAnew }

func (p *Program) recordTape(tape *hostv1.Tape) {
	p.readAnew = true
	if p.tape != nil && p.Journal.HasRoom(journal.KindTape) {
		p.tape.AddSoon(&journalv1.Record{Kind: &journalv1.Record_Tape{Tape: tape}})
	}
}

// printedLines keeps a resumed program from logging its lines twice.
type printedLines struct {
	entry *journal.Entry
	// before counts the lines of earlier attempts that this one has not printed, by their hashes.
	before map[string]int
}

// logOnce calls log unless an earlier attempt logged the line. The console calls it for one line at a time.
func (p *Program) logOnce(scope, line string, log func()) {
	key := journal.Hash(scope, line)
	if p.printed.before[key] > 0 {
		p.printed.before[key]--
		return
	}
	log()
	if p.printed.entry != nil && p.Journal.HasRoom(journal.KindPrinted) {
		p.printed.entry.AddToThisRun(&journalv1.Record{Kind: &journalv1.Record_Value{Value: key}}, false)
	}
}
