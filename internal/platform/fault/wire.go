package fault

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
)

// Only Unavailable invites a retry, so nothing final may map to its gRPC code.
var grpcCodes = map[string]codes.Code{
	Validation:       codes.InvalidArgument,
	NotFound:         codes.NotFound,
	Conflict:         codes.Aborted,
	Unauthorized:     codes.Unauthenticated,
	Forbidden:        codes.PermissionDenied,
	Unsupported:      codes.Unimplemented,
	Unavailable:      codes.Unavailable,
	RateLimit:        codes.ResourceExhausted,
	LimitExceeded:    codes.OutOfRange,
	WorkflowDisabled: codes.Aborted,
	AttemptEnded:     codes.Unauthenticated,
	Cancelled:        codes.Canceled,
	Internal:         codes.Internal,
}

// Codes for failures that gRPC itself reports.
var transportCodes = map[codes.Code]string{
	codes.Canceled:          Cancelled,
	codes.DeadlineExceeded:  Unavailable,
	codes.Unavailable:       Unavailable,
	codes.InvalidArgument:   Validation,
	codes.ResourceExhausted: LimitExceeded,
	codes.Unimplemented:     Unsupported,
	codes.Unauthenticated:   Unauthorized,
	codes.PermissionDenied:  Forbidden,
}

// From returns the Error that err wraps or that it carried over gRPC. Any
// other error becomes an Internal one. err must not be nil.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if errors.Is(err, context.Canceled) {
		return New(Cancelled, "%v", err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return New(Unavailable, "%v", err)
	}
	st, _ := status.FromError(err)
	for _, detail := range st.Details() {
		if e, ok := detail.(*apiv1.Error); ok {
			return FromProto(e)
		}
	}
	if code, ok := transportCodes[st.Code()]; ok {
		return New(code, "%s", st.Message())
	}
	return New(Internal, "%s", st.Message())
}

// Is reports whether err is a failure with the given code.
func Is(err error, code string) bool {
	return err != nil && From(err).Code == code
}

// FromProto is the inverse of Proto, less the stack.
func FromProto(e *apiv1.Error) *Error {
	return &Error{Code: e.GetCode(), Message: e.GetMessage(), Hint: e.GetHint(), Violations: e.GetViolations()}
}

// Proto returns e as it is sent and stored.
func (e *Error) Proto() *apiv1.Error {
	// Messages quote file names and output, and a proto string must be UTF-8.
	return &apiv1.Error{
		Code:    e.Code,
		Message: strings.ToValidUTF8(e.Message, "\uFFFD"),
		Hint:    strings.ToValidUTF8(e.Hint, "\uFFFD"),

		Violations: e.Violations,
	}
}

// GRPCStatus lets a handler return e as it is.
func (e *Error) GRPCStatus() *status.Status {
	code, ok := grpcCodes[e.Code]
	if !ok {
		code = codes.FailedPrecondition
	}
	// The status travels in a header, and intermediaries cap those.
	short := &Error{Code: e.Code, Message: clip(e.Message), Hint: clip(e.Hint), Violations: e.Violations}
	st := status.New(code, strings.ToValidUTF8(short.Error(), "\uFFFD"))
	if detailed, err := st.WithDetails(short.Proto()); err == nil {
		return detailed
	}
	return st
}

const maxStatusText = 4096

func clip(s string) string {
	if len(s) <= maxStatusText {
		return s
	}
	return s[:maxStatusText] + "…"
}
