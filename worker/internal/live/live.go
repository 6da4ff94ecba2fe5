// Package live shows what a command prints while it runs.
//
// Output is masked before anything is cut from it. A write never waits for the
// event log, so a flood costs its oldest lines and not the command's time. A command
// that ends within a second of its first output shows nothing.
package live

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
)

const (
	// delay is how long a command must outlast a stream's first output for that stream to be shown.
	// So a command that only prints its answer and ends, which may be a token, shows nothing.
	delay = time.Second
	// Each stream then shows at most maxPiece bytes in a period.
	period   = 500 * time.Millisecond
	maxPiece = 16 << 10

	maxPerCommand = 1 << 20
	maxPerAttempt = 16 << 20
	// minCharge is the least that an event counts for, so that those limits bound the number of events too.
	minCharge = 256
)

// Log is what the commands of one attempt share. Set its fields before use. It is safe for concurrent use.
type Log struct {
	Redactor *redact.Redactor
	Emit     func(*runnerv1.Event)

	charged  atomic.Int64
	commands atomic.Uint32
	full     sync.Once
}

// Command returns the Output of a command that no model reads, which label names for people.
// Its output may hold credentials that no mask knows, so words that look like one are hidden too.
func (l *Log) Command(label string) *Output {
	number := sync.OnceValue(func() uint32 { return l.commands.Add(1) })
	o := l.Masked(func(stream, text string) {
		l.Emit(&runnerv1.Event{Kind: &runnerv1.Event_CommandOutput{CommandOutput: &runnerv1.CommandOutput{
			Number: number(), Command: label, Stream: stream, Text: hideTokens(text),
		}}})
	})
	o.stdout.masker, o.stderr.masker = l.Redactor.Stream(), l.Redactor.Stream()
	return o
}

// Masked returns an Output for text that its writer has masked. show is never called concurrently, or after Close.
func (l *Log) Masked(show func(stream, text string)) *Output {
	o := &Output{log: l, show: show}
	o.stdout, o.stderr = &stream{output: o, name: "stdout"}, &stream{output: o, name: "stderr"}
	return o
}

// Output is the two streams of one command. It must be closed.
type Output struct {
	log            *Log
	show           func(stream, text string)
	stdout, stderr *stream

	// showing guards the rest. It is held while show waits, so no write takes it.
	showing sync.Mutex
	charged int
	closed  bool
}

// Stdout returns a writer that never fails.
func (o *Output) Stdout() io.Writer { return o.stdout }

// Stderr returns a writer that never fails.
func (o *Output) Stderr() io.Writer { return o.stderr }

// Close shows the last lines of a command that has been shown. Call it after the last write.
func (o *Output) Close() {
	o.showing.Lock()
	defer o.showing.Unlock()
	o.closed = true
	if text := o.stdout.finish(); o.stdout.shown {
		o.send(o.stdout, text)
	}
	// A failure's reason is often all that stderr has.
	if text := o.stderr.finish(); o.stdout.shown || o.stderr.shown {
		o.send(o.stderr, text)
	}
}

func (o *Output) flush(s *stream) {
	o.showing.Lock()
	defer o.showing.Unlock()
	if o.closed {
		return
	}
	s.shown = true
	if o.charged >= maxPerCommand {
		return // The stream keeps its newest lines for Close, and sets no further timer.
	}
	o.send(s, s.take())
	if o.charged >= maxPerCommand {
		o.send(s, "\n[This command has shown 1 MiB of output, which is the limit. Its last lines follow when it ends.]\n")
	}
}

func (o *Output) send(s *stream, text string) {
	if text == "" {
		return
	}
	charge := max(len(text), minCharge)
	o.charged += charge
	if o.log.charged.Add(int64(charge)) <= maxPerAttempt {
		o.show(s.name, text)
		return
	}
	o.log.full.Do(func() {
		o.show(s.name, "\n[This attempt has shown 16 MiB of its commands' output, which is the limit. The rest is not shown.]\n")
	})
}

// stream gathers what one of a command's pipes has given since it was last shown.
type stream struct {
	output *Output
	name   string
	// shown is guarded by output.showing.
	shown bool

	mu     sync.Mutex
	masker *redact.Stream // nil if the text comes masked
	tail   Tail
	// timer is nil until the first output, and due says that it has been set since the last take.
	timer *time.Timer
	due   bool
}

func (s *stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := string(data)
	if s.masker != nil {
		text = s.masker.Write(text)
	}
	s.tail.Add(text, maxPiece)
	switch {
	case s.due || text == "":
	case s.timer == nil:
		s.due, s.timer = true, time.AfterFunc(delay, func() { s.output.flush(s) })
	default:
		s.due = true
		s.timer.Reset(period)
	}
	return len(data), nil
}

// take returns whole lines if there are any, and keeps an unfinished one for the next period.
func (s *stream) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, lost := s.tail.Take(maxPiece)
	end := strings.LastIndexByte(text, '\n') + 1
	if s.due = end > 0 && end < len(text); s.due {
		s.timer.Reset(period)
	}
	if end == 0 {
		end = len(strings.TrimRightFunc(text, inToken)) // Half of a token would not look like one.
	}
	s.tail.Add(text[end:], maxPiece)
	return withLoss(text[:end], lost)
}

func (s *stream) finish() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.masker != nil {
		s.tail.Add(s.masker.Flush(), maxPiece)
	}
	return withLoss(s.tail.Take(maxPiece))
}

func withLoss(text string, lost int) string {
	if lost == 0 {
		return text
	}
	return fmt.Sprintf("[%d bytes are left out]\n%s", lost, text)
}
