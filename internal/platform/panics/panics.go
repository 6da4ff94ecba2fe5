// Package panics keeps a panic within the work that caused it, in a process that does many people's.
package panics

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

type handlerKey struct{}

// WithHandler has handle told of each panic that is caught under the context, with its value and its stack as text.
func WithHandler(ctx context.Context, handle func(report string)) context.Context {
	return context.WithValue(ctx, handlerKey{}, handle)
}

// Err stands for a panic, whose own text is for the operator alone.
var Err = fault.New(fault.Internal, "the worker failed unexpectedly").WithHint("its log has the cause")

// Catch must be deferred. It ends a panic and sets err, which may be nil. With no handler the panic is logged.
func Catch(ctx context.Context, err *error) {
	value := recover()
	if value == nil {
		return
	}
	if err != nil {
		*err = Err
	}
	report := fmt.Sprintf("%v\n%s", value, debug.Stack())
	if handle, ok := ctx.Value(handlerKey{}).(func(string)); ok {
		handle(report)
	} else {
		slog.ErrorContext(ctx, "a goroutine panicked", "panic", report)
	}
}

// Guard returns fn with a Catch.
func Guard(ctx context.Context, fn func()) func() {
	return func() {
		defer Catch(ctx, nil)
		fn()
	}
}

// Try is Guard for a function that can fail.
func Try(ctx context.Context, fn func() error) func() error {
	return func() (err error) {
		defer Catch(ctx, &err)
		return fn()
	}
}
