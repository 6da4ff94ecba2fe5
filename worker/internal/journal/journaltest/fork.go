package journaltest

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// Fork returns a new run with this one's journal up to a position, as the runner makes it.
func (r *Run) Fork(cut int64, otherCode bool, laterAgents ...string) *Run {
	kept := r.Retry()
	fork := &Run{Latency: r.Latency, MaxAttempts: r.MaxAttempts, length: kept.length + 1}
	for _, record := range kept.records {
		if record.GetPosition() <= cut || record.GetKey() == journal.Hash(journal.KindTape) && record.GetSealed() != nil {
			fork.records = append(fork.records, record)
		}
	}
	body, err := proto.Marshal(&journalv1.Record{
		Begin: &journalv1.Begin{Kind: "fork"}, Kind: &journalv1.Record_Value{},
		Border: &journalv1.Border{Kind: &journalv1.Border_Fork{Fork: &journalv1.ForkBorder{Cut: cut, OtherCode: otherCode, LaterAgents: laterAgents}}},
	})
	if err != nil {
		panic(err) // It holds no text that could be invalid.
	}
	fork.records = append(fork.records, &runnerv1.JournalRecord{Position: fork.length, Key: fmt.Sprint("fork", fork.length), Format: 1, Body: body})
	return fork
}
