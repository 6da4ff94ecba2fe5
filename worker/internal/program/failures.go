package program

import (
	"fmt"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// failures lets an automatic retry start a failed child anew, and ask again what nobody answered.
//
// The runner knows both by a key within the run, which such a retry does not change. So
// each failure is recorded with the retry that met it, and the later ones use another key.
type failures struct {
	entry   *journal.Entry
	retries uint32
	// earlier is only read once it is loaded.
	earlier map[string]bool
}

func (f *failures) load(j *journal.Journal, as *runnerv1.Assignment) {
	f.entry, f.retries, f.earlier = j.Named(journal.KindFailures, as.GetRunId()), as.GetRetries(), map[string]bool{}
	for _, record := range f.entry.Past() {
		f.earlier[record.GetValue()] = true
	}
}

// key returns what stands for a child's or a question's key now.
func (f *failures) key(first string) string {
	for retry := f.retries; retry > 0; retry-- {
		if f.earlier[journal.Hash(first, fmt.Sprint(retry-1))] {
			return fmt.Sprintf("retry %d %s", retry, journal.Hash(first))
		}
	}
	return first
}

// note records that what has a key failed.
func (f *failures) note(first string) {
	f.entry.AddSoon(&journalv1.Record{Kind: &journalv1.Record_Value{Value: journal.Hash(first, fmt.Sprint(f.retries))}})
}
