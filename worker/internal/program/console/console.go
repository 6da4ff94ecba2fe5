// Package console turns what a program prints into lines of its run's log.
package console

import (
	"strings"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/report"
)

// MaxLines is how many lines an attempt may log.
const MaxLines = 10_000

// Console is the log of one attempt. It and its writers are safe for concurrent use.
type Console struct {
	mask mask.Mask
	emit func(*runnerv1.Event)
	// Once, if set, decides whether a line that was written in a scope is logged.
	Once func(scope, line string, log func())

	mu      sync.Mutex
	lines   int
	writers []*Writer
}

// New returns a Console that hands each line to emit.
func New(m mask.Mask, emit func(*runnerv1.Event)) *Console { return &Console{mask: m, emit: emit} }

// Writer returns a writer for one source of "stdout" or "stderr".
func (c *Console) Writer(stream string) *Writer {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := &Writer{console: c, stream: stream, masked: c.mask.Stream()}
	c.writers = append(c.writers, w)
	return w
}

// Flush logs the last, unfinished lines. Call it when the program has ended.
func (c *Console) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.writers {
		if w.add(w.masked.Flush()); len(w.line) > 0 {
			w.endLine()
		}
	}
}

// Writer gathers the lines of one source.
type Writer struct {
	console *Console
	stream  string
	masked  *redact.Stream
	line    []byte
	// scope is that of the last write, if it had one.
	scope *string
}

func (w *Writer) Write(data []byte) (int, error) {
	w.WriteIn(nil, data)
	return len(data), nil
}

// WriteIn writes what a later attempt would write again in the same scope, if that is not nil.
func (w *Writer) WriteIn(scope *string, data []byte) {
	w.console.mu.Lock()
	defer w.console.mu.Unlock()
	if w.console.lines <= MaxLines {
		w.scope = scope
		w.add(w.masked.Write(string(data)))
	}
}

func (w *Writer) add(text string) {
	// A little more than a line holds, so that the mask sees that it must cut.
	const keep = mask.MaxLineBytes + 8
	for piece := range strings.Lines(text) {
		piece, ended := strings.CutSuffix(piece, "\n")
		w.line = append(w.line, piece[:min(len(piece), keep-len(w.line))]...)
		if ended {
			w.endLine()
		}
	}
}

func (w *Writer) endLine() {
	c := w.console
	switch c.lines++; {
	case c.lines <= MaxLines:
		output := &runnerv1.ProgramOutput{Stream: w.stream, Text: strings.TrimSuffix(string(w.line), "\r")}
		log := func() { c.emit(&runnerv1.Event{Kind: &runnerv1.Event_ProgramOutput{ProgramOutput: output}}) }
		if w.scope == nil || c.Once == nil {
			log()
		} else {
			c.Once(*w.scope, w.stream+" "+output.GetText(), log)
		}
	case c.lines == MaxLines+1:
		c.emit(report.Notice("", "The program has printed 10,000 lines, which is the limit. The rest is not logged."))
	}
	w.line = w.line[:0]
}
