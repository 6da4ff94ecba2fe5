package watchdog

import (
	"bytes"
	"sync/atomic"

	"github.com/trestle-run/trestle/internal/platform/jsonsize"
)

// Copies is about how often the worker holds a message's bytes on their way: as they came, decoded, masked, sealed and sent.
const Copies = 5

// What decoded JSON takes beside its text, with the garbage that it leaves.
const valueBytes, objectBytes = 80, 400

// charge fails the run if what the worker holds for it is then over its limit.
func (a *Account) charge(bytes int) error {
	if a == nil || !exceeds(a.held.Add(int64(bytes)), a.Limits.Memory) || bytes <= 0 {
		return nil
	}
	err := a.outOfMemory()
	a.fail(err)
	return err
}

// Hold charges the run for memory of the worker's own, until release is called.
func (a *Account) Hold(bytes int) (release func()) {
	_ = a.charge(bytes) // The run's end stops its caller.
	return func() { _ = a.charge(-bytes) }
}

// Decoding calls decode, which builds the values of a JSON text, unless the run has too little memory for them.
func (a *Account) Decoding(text []byte, decode func()) error {
	values := jsonsize.Of(text).Values
	size := 2*len(text) + valueBytes*values + objectBytes*min(values, bytes.Count(text, []byte("{")))
	defer func() { _ = a.charge(-size) }()
	if err := a.charge(size); err != nil {
		return err
	}
	decode()
	return nil
}

// Level returns what charges the run for something that grows and shrinks. Each size takes the place of the last.
func (a *Account) Level() func(bytes int) error {
	var level atomic.Int64
	return func(bytes int) error { return a.charge(bytes - int(level.Swap(int64(bytes)))) }
}
