package program

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/worker/internal/jobs"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	// serverStop is for how long after a command a server that it has signalled is expected to end.
	serverStop = 10 * time.Second
	serverLook = 100 * time.Millisecond
)

// background follows the servers that commands leave running. A restart starts each again, but does
// not repeat the command that stopped it. So the journal says where it had ended, and the worker stops it there.
type background struct {
	entry *journal.Entry

	mu sync.Mutex
	// serving holds the marks of the commands whose processes have been seen to listen.
	serving map[string]bool
	// stopped holds the records of earlier attempts whose servers this one has yet to stop.
	stopped []journal.Recorded
	// watchUntil is when the goroutine that looks for stopped servers ends, and zero if there is none.
	watchUntil time.Time
}

func (b *background) load(entry *journal.Entry) {
	b.entry, b.stopped, b.serving = entry, entry.Past(), map[string]bool{}
}

// stopServersBefore ends the servers that a call did not find, which is all that had ended for a new one.
func (p *Program) stopServersBefore(call *journal.Entry) {
	until := int64(math.MaxInt64)
	if end, ended := call.Ended(); end.GetEnd().GetOutcome().GetAgain() {
		until = end.Position // The server whose place it takes may have been slow to go.
	} else if ended {
		until = call.Past()[0].Position
	}
	b := &p.background
	b.mu.Lock()
	defer b.mu.Unlock()
	for ; len(b.stopped) > 0 && b.stopped[0].Position < until; b.stopped = b.stopped[1:] {
		mark := b.stopped[0].GetValue()
		p.Process.Cell.KillMarked(mark)
		delete(b.serving, mark)
	}
}

// noteStoppedServers records those that have ended, and reports whether any is left. A program that dies takes
// its children with it, which is no stop. So it must outlive them by grace.
func (p *Program) noteStoppedServers(ctx context.Context, grace time.Duration) bool {
	if !p.servers.background.Load() {
		return false
	}
	b := &p.background
	gone := b.look(p.Process.Cell)
	if len(gone) > 0 && !chore.Pause(ctx, grace) {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, mark := range gone {
		if b.serving[mark] {
			delete(b.serving, mark)
			b.entry.AddSoon(&journalv1.Record{Kind: &journalv1.Record_Value{Value: mark}})
		}
	}
	return len(b.serving) > 0
}

// look takes in the servers that have begun to listen, and returns the marks of those that have ended.
func (b *background) look(cell sandbox.Cell) (gone []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	alive := cell.Marks()
	for mark := range b.serving {
		if _, lives := alive[mark]; !lives {
			gone = append(gone, mark)
		}
	}
	for mark, listens := range alive {
		if listens && !strings.HasPrefix(mark, spawnMark) && !strings.HasPrefix(mark, jobs.MarkPrefix) {
			b.serving[mark] = true
		}
	}
	return gone
}

// noteStoppedServersSoon comes before a command's end is recorded, so that no crash can part that from a stop
// that the command waited for. It then goes on looking, since kill returns before its target has ended.
func (p *Program) noteStoppedServersSoon(ctx context.Context) {
	if !p.noteStoppedServers(ctx, serverLook) {
		return
	}
	b := &p.background
	b.mu.Lock()
	defer b.mu.Unlock()
	watching := !b.watchUntil.IsZero()
	if b.watchUntil = time.Now().Add(serverStop); watching {
		return
	}
	p.calls.Go(panics.Guard(ctx, func() {
		for watching := true; watching && chore.Pause(ctx, serverLook); {
			p.noteStoppedServers(ctx, serverLook)
			b.mu.Lock()
			if watching = time.Now().Before(b.watchUntil); !watching {
				b.watchUntil = time.Time{}
			}
			b.mu.Unlock()
		}
	}))
}
