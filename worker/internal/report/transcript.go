package report

import (
	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Part queues a masked part of a transcript, as Emit does an event.
func (r *Reporter) Part(part *runnerv1.TranscriptPart) {
	r.enqueue(item{part: part, size: proto.Size(part)})
}

// Step queues a masked step of a transcript, as Emit does an event.
func (r *Reporter) Step(step *runnerv1.TranscriptStep) {
	r.enqueue(item{step: step, size: proto.Size(step)})
}
