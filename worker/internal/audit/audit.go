// Package audit writes what a run does under its org's rules to the org's audit log.
package audit

import (
	"fmt"
	"strings"
	"sync"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

const (
	// maxBatch is what one call takes. With so many unwritten entries, the run waits.
	maxBatch       = 1000
	maxTargetChars = 1000
	linger         = 250 * time.Millisecond
)

// Log serves one attempt. Set its fields before use. It is safe for concurrent use.
type Log struct {
	// Send outlasts outages, and fails once the attempt has ended.
	Send func([]*authv1.RunAction) error
	Mask mask.Mask

	sending sync.Mutex
	mu      sync.Mutex
	pending []*authv1.RunAction
}

// Record returns once the entry is stored.
func (l *Log) Record(action, target string) error {
	l.add(action, target)
	return l.Flush()
}

// RecordSoon is Record for what happens too often to wait for a commit each time.
func (l *Log) RecordSoon(action, target string) error {
	switch pending := l.add(action, target); {
	case pending >= maxBatch:
		return l.Flush()
	case pending == 1:
		time.AfterFunc(linger, func() { _ = l.Flush() }) // What fails stays for the next.
	}
	return nil
}

func (l *Log) add(action, target string) (pending int) {
	entry := &authv1.RunAction{Action: action, Target: fmt.Sprintf("%.*s", maxTargetChars, l.Mask.Text(strings.ReplaceAll(target, "\x00", "")))}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, entry)
	return len(l.pending)
}

// Flush returns once every entry so far is stored.
func (l *Log) Flush() error {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.mu.Lock()
	unsent := l.pending
	l.pending = nil
	l.mu.Unlock()
	for len(unsent) > 0 {
		batch := unsent[:min(len(unsent), maxBatch)]
		if err := l.Send(batch); err != nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.pending = append(unsent, l.pending...)
			return err
		}
		unsent = unsent[len(batch):]
	}
	return nil
}
