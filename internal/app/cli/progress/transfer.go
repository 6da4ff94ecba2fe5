package progress

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/trestle-run/trestle/internal/app/cli/show"
)

// A transfer is long if it is this large, or once it has taken this time.
const (
	longBytes = 4 << 20
	longTime  = 500 * time.Millisecond
)

func canRedraw(out *os.File) bool {
	return term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb"
}

// Transfer keeps one line about a long transfer on a terminal, and prints nothing
// elsewhere. It is safe for concurrent use.
type Transfer struct {
	out   *os.File // Nil if it is no terminal.
	label string
	total int64

	mu    sync.Mutex
	done  int64
	next  time.Time
	drawn bool
}

// NewTransfer returns a Transfer of total bytes, which must be closed.
func NewTransfer(out *os.File, label string, total int64) *Transfer {
	t := &Transfer{label: show.Clip(show.Line(label), 40), total: total}
	if canRedraw(out) && total > 0 {
		t.out = out
	}
	if total < longBytes {
		t.next = time.Now().Add(longTime)
	}
	return t
}

// Add counts n more bytes.
func (t *Transfer) Add(n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done = min(t.done+n, t.total); t.out == nil || time.Now().Before(t.next) {
		return
	}
	t.next, t.drawn = time.Now().Add(frameTime), true
	fmt.Fprintf(t.out, "\r\x1b[?7l%s: %d%% (%s of %s)\x1b[K\x1b[?7h", t.label, 100*t.done/t.total, humanize.IBytes(uint64(t.done)), humanize.IBytes(uint64(t.total)))
}

// Write counts p.
func (t *Transfer) Write(p []byte) (int, error) {
	t.Add(int64(len(p)))
	return len(p), nil
}

// Close removes the line.
func (t *Transfer) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.drawn {
		fmt.Fprint(t.out, "\r\x1b[K")
	}
	t.out, t.drawn = nil, false
}
