package notify

import (
	"context"
	"fmt"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Message is what people read in Slack or in an email. All of it is shown as plain text.
type Message struct {
	// ID is the same in every try.
	ID      string
	Subject string
	Text    string
	// Link may be empty.
	Link string
	// Choice is set if a button may answer.
	Choice *Choice
	// Outcome says what became of a question.
	Outcome string
}

// Choice is a question with one answer among its options.
type Choice struct {
	RunID, GateID string
	Options       []string
}

// Account says whose channel is used, and for whom, as the audit log names them.
type Account struct{ OrgID, Actor string }

// open reads a channel's settings for each try, so one that is set up or mended late still serves.
func (s *Sender) open(ctx context.Context, a Account, channel string) (*authv1.OpenChannelResponse, error) {
	return s.Channels.OpenChannel(ctx, &authv1.OpenChannelRequest{OrgId: a.OrgID, Name: channel, Actor: a.Actor})
}

// Wait is the error of a message that is not at fault, and only has to wait this long.
type Wait time.Duration

func (w Wait) Error() string {
	return "it has to wait for " + time.Duration(w).Round(time.Second).String()
}

// Reason words an error for an org's people, in UTF-8 whatever a server has said.
func Reason(err error) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.1000s", fault.From(err)), "\uFFFD")
}

// Hide returns err, with some secrets taken out of its text.
func Hide(err error, secrets ...string) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[REDACTED]")
		}
	}
	return hidden{text, err}
}

type hidden struct {
	text  string
	cause error
}

func (h hidden) Error() string { return h.text }
func (h hidden) Unwrap() error { return h.cause }
