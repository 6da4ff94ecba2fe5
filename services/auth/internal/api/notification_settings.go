package api

import (
	"cmp"
	"net"
	"net/mail"
	"net/url"
	"strconv"
	"strings"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// tidyChannel checks a channel's settings, brings them into the form that is
// stored, and returns its name. No error quotes a value that may hold a credential.
func tidyChannel(req *authv1.SetChannelRequest) (string, error) {
	if req.GetSlack() != nil {
		return descriptor.Slack, tidySlack(req.GetSlack())
	}
	return descriptor.Email, tidyEmail(req.GetEmail())
}

func tidySlack(s *authv1.SlackSettings) error {
	s.BotToken, s.SigningSecret = strings.TrimSpace(s.GetBotToken()), strings.TrimSpace(s.GetSigningSecret())
	if !rpc.IsToken(s.GetBotToken()) || !strings.HasPrefix(s.GetBotToken(), "xoxb-") {
		return fault.New(fault.Validation, `a bot token is one word that begins with "xoxb-"`).
			WithHint("copy it from the Slack app's page OAuth & Permissions, and leave token rotation off")
	}
	if !rpc.IsToken(s.GetSigningSecret()) || strings.HasPrefix(s.GetSigningSecret(), "xox") {
		return fault.New(fault.Validation, "the signing secret is missing, or is not one").WithHint("copy it from the Slack app's page Basic Information")
	}
	return nil
}

var smtpPorts = map[string]string{"smtp": "587", "smtps": "465"}

func tidyEmail(e *authv1.EmailSettings) error {
	errServer := fault.New(fault.Validation, "the server's address is not valid").
		WithHint("write it like smtp://mail.example.com:587 or smtps://mail.example.com, with no login in it")
	u, err := url.Parse(strings.TrimSpace(e.GetServer()))
	if err != nil || smtpPorts[u.Scheme] == "" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return errServer
	}
	port := cmp.Or(u.Port(), smtpPorts[u.Scheme])
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return errServer
	}
	e.Server = u.Scheme + "://" + net.JoinHostPort(u.Hostname(), port)
	e.From, e.Username = strings.TrimSpace(e.GetFrom()), strings.TrimSpace(e.GetUsername())
	if _, err := mail.ParseAddress(e.GetFrom()); err != nil || strings.ContainsAny(e.GetFrom(), "\r\n") {
		return fault.New(fault.Validation, "the sender %q is not an email address", e.GetFrom()).WithHint(`write it like "Trestle <trestle@example.com>"`)
	}
	if (e.GetUsername() == "") != (e.GetPassword() == "") {
		return fault.New(fault.Validation, "a username and a password go together").WithHint("give both, or neither if the server needs no login")
	}
	return nil
}
