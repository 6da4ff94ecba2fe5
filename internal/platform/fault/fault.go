// Package fault is the one shape of an error that reaches a person or a
// program: a stable code, what went wrong, and what to do next. It survives a
// gRPC hop unchanged. Its text reaches clients, so it must hold no secret.
package fault

import (
	"fmt"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
)

// Codes of runs and of the API. Programs may throw their own beside these.
const (
	Validation       = "VALIDATION"
	NotFound         = "NOT_FOUND"
	Conflict         = "CONFLICT"
	Unauthorized     = "UNAUTHORIZED"
	Forbidden        = "FORBIDDEN"
	Unsupported      = "UNSUPPORTED"
	Unavailable      = "UNAVAILABLE"
	RateLimit        = "RATE_LIMIT"
	LimitExceeded    = "LIMIT_EXCEEDED"
	WorkflowDisabled = "WORKFLOW_DISABLED"
	PackageMissing   = "PACKAGE_MISSING"
	StorageLimit     = "STORAGE_LIMIT"
	StorageDamaged   = "STORAGE_DAMAGED"
	RestoreFailed    = "WORKSPACE_RESTORE_FAILED"
	SetupFailed      = "SETUP_FAILED"
	AttemptEnded     = "ATTEMPT_ENDED"
	ModelUnresolved  = "MODEL_UNRESOLVED"
	ProviderError    = "PROVIDER_ERROR"
	MCPError         = "MCP_ERROR"
	ProgramError     = "PROGRAM_ERROR"
	SecretUndeclared = "SECRET_UNDECLARED"
	SecretMissing    = "SECRET_MISSING"
	Cancelled        = "CANCELLED"
	BudgetExceeded   = "BUDGET_EXCEEDED"
	InputTimeout     = "HUMAN_INPUT_TIMEOUT"
	Unanswered       = "UNANSWERED"
	ChildFailed      = "CHILD_FAILED"
	ChildCancelled   = "CHILD_CANCELLED"
	SessionClosed    = "SESSION_CLOSED"
	SessionLost      = "SESSION_LOST"
	SessionBusy      = "SESSION_BUSY"
	BrowserError     = "BROWSER_ERROR"
	OutcomeUnknown   = "OUTCOME_UNKNOWN"
	OutOfMemory      = "OUT_OF_MEMORY"
	OutOfDisk        = "OUT_OF_DISK"
	Timeout          = "TIMEOUT"
	Crashed          = "CRASHED"
	Internal         = "INTERNAL"
)

// Error is a failure with a code and, where one is known, the fix.
type Error struct {
	Code    string
	Message string
	Hint    string
	// Violations are the places where a value does not fit its schema.
	Violations []*apiv1.Violation
}

// New returns an Error with a formatted message.
func New(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// WithHint returns a copy of e that says what to do next.
func (e *Error) WithHint(format string, args ...any) *Error {
	return &Error{Code: e.Code, Message: e.Message, Hint: fmt.Sprintf(format, args...), Violations: e.Violations}
}

func (e *Error) Error() string {
	if e.Hint == "" {
		return e.Message
	}
	return e.Message + "; " + e.Hint
}
