package run

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

const (
	maxTranscriptBytes = 1 << 30
	// rowBytes is about what a row takes beside its body, so that small ones are bounded too.
	rowBytes = 128
)

// Transcripts is what the runner knows of a run's transcripts without reading them.
type Transcripts struct {
	// Bytes counts what workers have reported, even if it was already stored.
	Bytes int64
	// NewParts and NewSteps have yet to be stored.
	NewParts []*runnerv1.TranscriptPart
	NewSteps []*runnerv1.TranscriptStep
}

// Truncated reports whether the limit has been passed. The run goes on, as nothing resumes from a transcript.
func (t *Transcripts) Truncated() bool { return t.Bytes > maxTranscriptBytes }

func (t *Transcripts) add(parts []*runnerv1.TranscriptPart, steps []*runnerv1.TranscriptStep) {
	for _, part := range parts {
		t.Bytes += int64(len(part.GetBody()) + rowBytes)
	}
	for _, step := range steps {
		t.Bytes += int64(proto.Size(step) + rowBytes)
	}
	if !t.Truncated() {
		t.NewParts, t.NewSteps = parts, steps
	}
}

// TranscriptScope names the runs that share their transcripts' parts with this one.
func (r *Run) TranscriptScope() string { return cmp.Or(r.SessionID, r.ID) }
