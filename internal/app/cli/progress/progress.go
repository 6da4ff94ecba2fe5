// Package progress shows a run's events to a person: as plain lines and, on a
// terminal, with what is going on now redrawn below them.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

// Options say how much to show.
type Options struct {
	// Verbose adds what agents say and what tools return, and shows every request and command.
	Verbose bool
	// Statuses adds every change of status, and the output.
	Statuses bool
	// Live redraws what is going on, if the file is a terminal.
	Live bool
}

// View is safe for concurrent use.
type View struct {
	mu    sync.Mutex
	out   io.Writer
	story story
	drawn int // Lines of the live part that are on the screen.
	held  bool
	stop  func()
}

// New returns a View that must be closed.
func New(out *os.File, options Options) *View {
	v := &View{out: out, story: story{Options: options}, stop: func() {}}
	if !options.Live || !canRedraw(out) {
		return v
	}
	closed, began := make(chan struct{}), time.Now()
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for {
			select {
			case <-closed:
				return
			case <-time.After(frameTime):
				v.draw(time.Since(began))
			}
		}
	})
	v.stop = func() {
		close(closed)
		drawing.Wait()
	}
	return v
}

const frameTime = 100 * time.Millisecond

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// draw turns wrapping off, so that each line takes one row at any width.
func (v *View) draw(elapsed time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.held {
		return
	}
	lines := v.story.now()
	lines[len(lines)-1] += " · " + elapsed.Truncate(time.Second).String()
	mark := string(spinner[int(elapsed/frameTime)%len(spinner)]) + " "
	fmt.Fprint(v.out, v.erase(), "\x1b[?7l", mark, strings.Join(lines, "\n"+mark), "\x1b[?7h\n")
	v.drawn = len(lines)
}

func (v *View) erase() string {
	if v.drawn == 0 {
		return ""
	}
	defer func() { v.drawn = 0 }()
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", v.drawn)
}

// Add shows the run's next event.
func (v *View) Add(e *runnerv1.Event) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if text := v.story.tell(e); text != "" {
		fmt.Fprint(v.out, v.erase(), show.Text(text), "\n")
	}
}

// Say shows a line that is no event.
func (v *View) Say(text string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	fmt.Fprint(v.out, v.erase(), show.Text(text), "\n")
}

// Hold keeps the live part away while someone types, until release is called.
func (v *View) Hold() (release func()) {
	set := func(held bool) {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.held = held
	}
	set(true)
	return func() { set(false) }
}

// Close removes the live part.
func (v *View) Close() {
	v.stop()
	v.mu.Lock()
	defer v.mu.Unlock()
	fmt.Fprint(v.out, v.erase())
}

// Summary says how a run ended.
func Summary(w io.Writer, run *runnerv1.Run) {
	line := "Run " + show.Enum(run.GetStatus())
	if took := show.Span(run.GetStartTime(), run.GetEndTime()); took != "" {
		line += " after " + took
	}
	if usage := show.Usage(run.GetUsage()); usage != "" {
		line += ": " + usage
	}
	if run.GetScripted() {
		line += " (scripted replies; no model was called)"
	}
	if failed := FailedBranches(run); failed != "" {
		line += "; " + failed
	}
	fmt.Fprintln(w, line)
	if run.GetStatus() == runnerv1.RunStatus_RUN_STATUS_FAILED {
		show.Error(w, run.GetError().GetCode(), run.GetError())
	}
}
