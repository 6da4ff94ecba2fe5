package provider

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Cause is why a provider turned a call down, where that decides what to do next.
type Cause int

// The causes.
const (
	// RateLimit holds for all calls with the same key and model.
	RateLimit Cause = iota + 1
	// Account is a key, a balance, an address or a model's name that only a person can mend.
	Account
	// Overflow is a request with more than the model takes.
	Overflow
	// File is an image or a document that the model does not take.
	File
	// Request is anything else that is wrong with the request.
	Request
)

// leastWindow is below any model's, so a smaller number is something else.
const leastWindow = 256

// Vendors give most causes in words alone, and each in its own.
var (
	// An empty account answers 429 too, and no wait refills it.
	unpaid = regexp.MustCompile(`(?i)insufficient[ _](quota|balance|credits?|funds)|billing_error|credit balance|` +
		`credits are depleted|spend(ing)?[ _](limit|cap)|limit: 0\b`)
	// Gemini answers 400.
	wrongKey    = regexp.MustCompile(`(?i)api[ _]key (not valid|expired)|valid api key`)
	rateLimited = regexp.MustCompile(`(?i)rate[ _]limit|too[ _]many[ _]requests|throttl`)
	overflowed  = regexp.MustCompile(`(?i)context[ _](length|size|window|limit)|(prompt|input) is too long|input token count|` +
		`maximum (prompt|model) length|model token limit|exceed the configured limit|request too large for`)
	aboutFile = regexp.MustCompile(`(?i)(\b|_)(images?|pdf|documents?|files?|media|vision|multi-?modal)(\b|_)`)

	statedWindow = regexp.MustCompile(`(?i)(?:(?:context|prompt|model) (?:length|size|window)(?: is| of only| of|:)? \(?|> |` +
		`tokens allowed \(?|limit(?: of| is|:)? (?:\d+ \+ \d+ > )?)(\d+)|(\d+) maximum context`)
	statedWait = regexp.MustCompile(`(?i)(?:try again|retry) (?:in|after) (?:([\d.]+) ?sec|((?:[\d.]+(?:ms|s|m|h))+)\b)`)
)

// diagnose completes a failure from the provider's words. status is 0 if there is none.
func (e apiError) diagnose(status int, f *Failure) *Failure {
	words := strings.Join([]string{e.kind, e.code, e.message}, " ")
	window, aboutThisRequest := cmp.Or(e.window, windowIn(e.message)), true
	if status == http.StatusTooManyRequests { // It may have more tokens than the account may use in a minute.
		aboutThisRequest = strings.Contains(words, "too large")
	} else if status >= http.StatusInternalServerError { // Other calls may have filled a cache that all share.
		aboutThisRequest = window > 0
	}
	switch {
	case status == http.StatusUnauthorized, status == http.StatusPaymentRequired, status == http.StatusForbidden,
		status == http.StatusNotFound && !strings.Contains(words, "image input"), unpaid.MatchString(words), wrongKey.MatchString(words):
		f.Cause, f.Transient = Account, false
	case overflowed.MatchString(words) && aboutThisRequest:
		f.Cause, f.Transient, f.Window = Overflow, false, window
	case status == http.StatusTooManyRequests, f.Kind == "error_event" && rateLimited.MatchString(words):
		f.Cause, f.Transient = RateLimit, true
	case aboutFile.MatchString(words) && status <= http.StatusInternalServerError && (!f.Transient || strings.Contains(words, "not supported")):
		f.Cause, f.Transient = File, false
	case status == http.StatusRequestEntityTooLarge:
		f.Cause = Overflow
	case status == http.StatusBadRequest, status == http.StatusUnprocessableEntity:
		f.Cause = Request
	}
	if found := statedWait.FindStringSubmatch(e.message); found != nil && f.Transient && f.RetryAfter <= 0 {
		f.RetryAfter, _ = time.ParseDuration(cmp.Or(found[2], found[1]+"s")) // 0 if it is no number.
	}
	return f
}

func windowIn(message string) int {
	for _, found := range statedWindow.FindAllStringSubmatch(message, -1) {
		if tokens, err := strconv.ParseInt(found[1]+found[2], 10, 32); err == nil && tokens >= leastWindow {
			return int(tokens)
		}
	}
	return 0
}
