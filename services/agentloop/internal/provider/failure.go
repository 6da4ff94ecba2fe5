package provider

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Failure is an attempt that the provider or the network spoiled. Its message
// may quote the provider's key.
type Failure struct {
	// Kind is an HTTP status or a fixed word, fit to label a metric.
	Kind    string
	Message string
	// Status is the HTTP status, if the request failed before any event.
	Status int
	// Transient is whether another attempt may do better.
	Transient bool
	// RetryAfter is how long the provider asked us to wait.
	RetryAfter time.Duration
	// Cause is 0 if the provider's words name none that we know.
	Cause Cause
	// Window is the context window that an Overflow names, or 0.
	Window int
}

func (f *Failure) Error() string { return f.Message }

// Broken is a stream that cannot be read to a proper end.
func Broken(format string, args ...any) *Failure {
	return &Failure{Kind: "broken_stream", Message: fmt.Sprintf(format, args...), Transient: true}
}

// TooLarge is a reply past one of our limits.
func TooLarge(format string, args ...any) *Failure {
	return &Failure{Kind: "too_large", Message: fmt.Sprintf(format, args...)}
}

// MayRejectSchema reports whether err is how servers turn down a schema for
// native structured output, or the feature itself.
func MayRejectSchema(err error) bool {
	f, ok := errors.AsType[*Failure](err)
	if !ok || f.Cause == Overflow || f.Cause == Account {
		return false
	}
	// Some local servers answer 500. An outage must not pass for that.
	named := slices.ContainsFunc([]string{"schema", "grammar", "response_format"}, func(word string) bool {
		return strings.Contains(strings.ToLower(f.Message), word)
	})
	return f.Status == http.StatusBadRequest || f.Status == http.StatusUnprocessableEntity || (f.Status >= 500 && named)
}

func transientStatus(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500
}

func statusFailure(res *http.Response, body []byte) *Failure {
	e := readError(body)
	return e.diagnose(res.StatusCode, &Failure{
		Kind: strconv.Itoa(res.StatusCode), Status: res.StatusCode,
		Message:   strings.TrimSuffix(fmt.Sprintf("HTTP %d: %s", res.StatusCode, e.message), ": "),
		Transient: transientStatus(res.StatusCode), RetryAfter: max(retryAfter(res.Header), e.wait),
	})
}

// Errors that another attempt cannot cure, by their type or code.
var finalErrors = []string{
	"invalid_request_error", "authentication_error", "permission_error", "not_found_error", "billing_error",
	"request_too_large", "insufficient_quota", "context_length_exceeded", "invalid_prompt",
}

// EventFailure is an error that came in the body of a successful response.
func EventFailure(data []byte) *Failure {
	e := readError(data)
	transient := !slices.Contains(finalErrors, e.kind) && !slices.Contains(finalErrors, e.code)
	status, _ := strconv.Atoi(e.code) // Most codes are words.
	if status >= 400 && status < 600 {
		transient = transientStatus(status)
	}
	return e.diagnose(status, &Failure{Kind: "error_event", Message: e.message, Transient: transient, RetryAfter: e.wait})
}

type apiError struct {
	message, kind, code string
	// wait is Gemini's Retry-After.
	wait time.Duration
	// window is llama.cpp's context window.
	window int
}

// readError knows the usual shapes of an error; any other is its own message.
func readError(body []byte) apiError {
	e := apiError{message: strings.TrimSpace(string(body))}
	// Gemini puts its error in a list.
	if list := []json.RawMessage{}; json.Unmarshal(body, &list) == nil && len(list) == 1 && list[0][0] == '{' {
		body = list[0]
	}
	var fields struct {
		Error         json.RawMessage
		Message, Type string
		Code          any
		Details       json.RawMessage
		Window        int `json:"n_ctx"`
	}
	if json.Unmarshal(body, &fields) != nil {
		_ = json.Unmarshal(body, &e.message) // it may be a JSON string
		return e
	}
	if inner := fields.Error; len(inner) > 0 && (inner[0] == '"' || inner[0] == '{') {
		fields.Error = nil
		if inner[0] == '"' {
			return readError(inner)
		}
		_ = json.Unmarshal(inner, &fields) // fields of other types stay empty
	}
	e = apiError{message: cmp.Or(fields.Message, e.message), kind: fields.Type, code: fmt.Sprint(fields.Code), window: fields.Window}
	var details []struct{ RetryDelay string }
	_ = json.Unmarshal(fields.Details, &details) // only Google's have this shape
	for _, detail := range details {
		if wait, err := time.ParseDuration(detail.RetryDelay); err == nil {
			e.wait = wait
		}
	}
	return e
}

func retryAfter(h http.Header) time.Duration {
	if wait, err := time.ParseDuration(h.Get("Retry-After-Ms") + "ms"); err == nil {
		return wait
	}
	if wait, err := time.ParseDuration(h.Get("Retry-After") + "s"); err == nil {
		return wait
	}
	if at, err := http.ParseTime(h.Get("Retry-After")); err == nil {
		return time.Until(at)
	}
	return 0
}
