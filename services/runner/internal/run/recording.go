package run

import (
	"fmt"
	"time"
)

// Recording is what is left of an ended run's journal, checkpoints and pin.
type Recording struct {
	State RecordingState
	// Stored says that there is something to delete when its time is over. A run
	// that recorded nothing has a whole recording all the same, which costs no sweep.
	Stored bool
}

// RecordingState says whether a recording is whole, and if not, why.
type RecordingState int32

// These values are stored.
const (
	// Unrecorded is the state of an open run, and of one that ended under a release which kept no recordings.
	Unrecorded RecordingState = 0
	// Whole lasts until the retention is over.
	Whole RecordingState = 1
	// Expired has been deleted, as its retention was over.
	Expired RecordingState = 2
	// GivenUp has been deleted to make room.
	GivenUp RecordingState = 3
	// FilesReset has lost the files that the run started from to a reset of its workspace.
	FilesReset RecordingState = 4
	// NeverKept is the state of a replay and of a conversation's turn, from which no run can go on.
	NeverKept RecordingState = 5
)

// endRecording decides what a run keeps as it ends.
func (r *Run) endRecording() {
	if r.SessionID != "" || r.Variant.GetReplay() != nil {
		r.Recording, r.Pin = Recording{State: NeverKept}, Pin{}
		return
	}
	r.Recording = Recording{State: Whole, Stored: r.Journal.Length > 0 || r.Pin.Start != "" || r.Pin.Saved != ""}
}

// TakeRecording readies a new run for a copy of an ended one's recording. It has the same trigger.
func (r *Run) TakeRecording(source *Run) {
	r.SharedShelf, r.TriggerJSON = source.Shelf(), source.TriggerJSON
	r.Journal = Journal{Length: source.Journal.Length, Bytes: source.Journal.Bytes}
}

// Fork readies a new run for the earlier part of an ended one's journal, which one more record
// ends. It has the same trigger, and in the same environment, the same shelf and transcripts.
func (r *Run) Fork(source *Run, sameEnvironment bool, now time.Time) {
	r.TakeRecording(source)
	r.Journal.Length++
	if sameEnvironment {
		r.Transcripts.Bytes = source.Transcripts.Bytes
	} else {
		r.SharedShelf = ""
	}
	text := fmt.Sprintf("This is a fork of run %s, from %s.", source.ID, r.Variant.GetFork().GetPoint())
	if r.Discards && r.HasWorkspace {
		text += " It does not save its workspace."
	}
	if r.Lane != "" && r.Variant.GetQuiet() {
		text += " Nobody is notified of its questions, and while it waits for an answer it can hold up the workflow's other runs."
	}
	r.Notice("FORKED", text, now)
}
