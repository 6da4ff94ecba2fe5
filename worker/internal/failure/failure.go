// Package failure tells the errors that are a workflow's own from those of the platform.
//
// A workflow's own error would happen on any worker, so it is recorded, and
// fails a call or a turn. Any other is left for the next attempt to get past.
package failure

import (
	"errors"
	"fmt"
	"slices"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Error is an error of the workflow's own. Its JSON is stored in journals.
type Error struct {
	Code    string `json:"code,omitempty"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	Stack   string `json:"stack,omitempty"`
	// Fatal says that neither a slot nor the run may try again.
	Fatal bool `json:"fatal,omitempty"`
	// Path is that of the node which failed first.
	Path string `json:"-"`
}

// New returns an Error with a formatted message.
func New(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// Unwrap is how the log and the trace learn the code.
func (e *Error) Unwrap() error { return &fault.Error{Code: e.Code, Message: e.Message, Hint: e.Hint} }

// WithHint says what to do next.
func (e *Error) WithHint(text string) *Error {
	e.Hint = text
	return e
}

// AsFatal says that no try may follow.
func (e *Error) AsFatal() *Error {
	e.Fatal = true
	return e
}

// Proto returns any error as a program gets it.
func Proto(err error) *apiv1.Error {
	message := fault.From(err).Proto()
	if own, ok := errors.AsType[*Error](err); ok {
		message.Fatal = own.Fatal
	}
	return message
}

// Proto returns e as a run's outcome and events hold it.
func (e *Error) Proto() *apiv1.Error {
	message := fault.From(e).Proto()
	message.Stack, message.Path, message.Fatal = e.Stack, e.Path, e.Fatal
	return message
}

// platformCodes say nothing of the workflow.
var platformCodes = []string{fault.Unavailable, fault.Internal, fault.AttemptEnded, fault.Unauthorized, fault.Crashed, fault.Cancelled}

// Of returns nil unless err is the workflow's fault.
func Of(err error) *Error {
	if own, ok := errors.AsType[*Error](err); ok || err == nil {
		return own
	}
	if e := fault.From(err); !slices.Contains(platformCodes, e.Code) {
		return &Error{Code: e.Code, Message: e.Message, Hint: e.Hint, Fatal: e.Code == fault.BudgetExceeded}
	}
	return nil
}

// Recode gives a workflow's error another code, and keeps its own in the message.
func Recode(err error, code string) error {
	own := Of(err)
	if own == nil {
		return err
	}
	recoded := *own
	recoded.Code = code
	if own.Code != "" && own.Code != code {
		recoded.Message = own.Code + ": " + own.Message
	}
	return &recoded
}
