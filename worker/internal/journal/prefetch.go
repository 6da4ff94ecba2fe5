package journal

import (
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
)

// These bound what is prefetched at once.
const (
	maxPrefetched    = 1024
	maxPrefetchBytes = 1 << 20
)

// wholeResponse returns the response of an entry that is a request with one answer, or else nil.
func wholeResponse(past []Recorded) *hostv1.Effect {
	if len(past) != 2 || past[0].GetBegin().GetKind() != Request {
		return nil
	}
	return past[1].GetEnd().GetReply().GetEffect()
}

// linkResponses notes which whole responses follow each other with nothing between them that a replay must put in its place.
func (j *Journal) linkResponses(records []keyed) {
	restoresAfter := map[int64]bool{}
	for _, r := range records {
		restoresAfter[r.GetCheckpoint().GetPosition()] = true
	}
	last := ""
	for _, r := range records {
		switch past := j.past[r.key]; {
		case len(past) > 0 && (past[0].GetBegin().GetKind() == KindTape || past[0].GetBegin().GetKind() == KindPrinted):
		case wholeResponse(past) == nil:
			last = ""
		case r.Position == past[1].Position:
			j.nextResponse[last], last = r.key, r.key
		}
		if restoresAfter[r.Position] {
			last = ""
		}
	}
}

// Prefetch returns the responses that follow that of a replayed request. It starts
// with one, and gives more for as long as the program takes them.
func (e *Entry) Prefetch() (ahead []*hostv1.Prefetched) {
	j := e.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	count, room := min(2*j.prefetchedTaken+1, maxPrefetched), maxPrefetchBytes
	j.prefetchedTaken = 0
	offered := map[string]int{}
	for key := j.nextResponse[e.key]; len(ahead) < count; key = j.nextResponse[key] {
		// Equal calls may have been answered out of order, and the program cannot tell them apart.
		base, number, _ := strings.Cut(key, "-")
		offered[base]++
		response := wholeResponse(j.past[key])
		if room -= proto.Size(response); response == nil || room < 0 || number != strconv.Itoa(j.counts[base]+offered[base]) {
			break
		}
		ahead = append(ahead, &hostv1.Prefetched{Entry: key, Effect: response})
	}
	return ahead
}

// TookPrefetched closes the entry of a request that the program has answered itself.
func (e *Entry) TookPrefetched() {
	end, _ := e.Ended()
	e.raiseFloor(end.GetEnd().GetFloor())
	e.journal.mu.Lock()
	e.journal.prefetchedTaken++
	e.journal.mu.Unlock()
	e.Close()
}
