package cli

import (
	"context"
	"sync"

	"github.com/trestle-run/trestle/internal/app/embedded"
)

// ownWorker is the worker of a command that has no server. A nil one does nothing.
type ownWorker struct {
	get func() (*embedded.Worker, error)
}

// startWorker returns nil if there is a server, or if nobody will wait for the run.
func (s *session) startWorker(wait bool) *ownWorker {
	if s.own == nil || !wait {
		return nil
	}
	// Ctrl-C cancels the run, which takes a living worker. The key stays behind.
	w := &ownWorker{sync.OnceValues(func() (*embedded.Worker, error) { return s.own.NewWorker(context.WithoutCancel(s.cmd.Context())) })}
	go func() { _ = w.ready() }()
	return w
}

func (w *ownWorker) ready() (err error) {
	if w != nil {
		_, err = w.get()
	}
	return err
}

func (w *ownWorker) close() {
	if w == nil {
		return
	}
	if worker, err := w.get(); err == nil {
		worker.Close()
	}
}
