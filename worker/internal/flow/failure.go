package flow

import (
	"errors"
	"fmt"
	"slices"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// failure is an error of the workflow's own, which would happen on any worker.
type failure struct {
	Code    string `json:"code,omitempty"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	Stack   string `json:"stack,omitempty"`
	Path    string `json:"-"`
}

func fail(code, format string, args ...any) *failure {
	return &failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (f *failure) Error() string { return f.Message }

// Unwrap is how the log and the trace learn the code.
func (f *failure) Unwrap() error { return &fault.Error{Code: f.Code, Message: f.Message, Hint: f.Hint} }

func (f *failure) hint(text string) *failure {
	f.Hint = text
	return f
}

func (f *failure) proto() *apiv1.Error {
	e := fault.From(f).Proto()
	e.Stack, e.Path = f.Stack, f.Path
	return e
}

// passing are the errors that say nothing of the workflow.
var passing = []string{fault.Unavailable, fault.Internal, fault.AttemptEnded, fault.Unauthorized, fault.Crashed, fault.Cancelled}

// failureOf returns nil unless err is the workflow's fault.
func failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok || err == nil {
		return f
	}
	if e := fault.From(err); !slices.Contains(passing, e.Code) {
		return &failure{Code: e.Code, Message: e.Message, Hint: e.Hint}
	}
	return nil
}

// recode gives a failure another code, and keeps its own in the message.
func recode(err error, code string) error {
	f := failureOf(err)
	if f == nil {
		return err
	}
	wrapped := *f
	if wrapped.Code = code; f.Code != "" && f.Code != code {
		wrapped.Message = f.Code + ": " + f.Message
	}
	return &wrapped
}
