package notify

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/textproto"
	"net/url"
	"strings"

	"github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// Email sends a message through the org's SMTP server.
func (s *Sender) Email(ctx context.Context, a Account, to []string, m Message) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	channel, err := s.open(ctx, a, descriptor.Email)
	if err != nil {
		return err
	}
	settings := channel.GetEmail()
	letter, err := compose(settings.GetFrom(), to, m)
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrFinal)
	}
	client, err := s.dialSMTP(ctx, settings)
	if err != nil {
		err = fmt.Errorf("cannot use the mail server: %w", err)
	} else if err = submit(client, to, letter); err == nil {
		_ = client.Quit() // The server has the message, however it says goodbye.
	}
	if errors.Is(err, netguard.ErrBarred) {
		err = fmt.Errorf("%w; %w", err, ErrFinal)
	}
	return Hide(err, settings.GetPassword())
}

func compose(from string, to []string, m Message) (*mail.Msg, error) {
	letter := mail.NewMsg(mail.WithNoDefaultUserAgent())
	if err := errors.Join(letter.From(from), letter.To(to...)); err != nil {
		return nil, err
	}
	sender := letter.GetFrom()[0].Address
	letter.SetMessageIDWithValue(m.ID + sender[strings.LastIndex(sender, "@"):]) // So that a mailbox can drop a repeat.
	letter.SetGenHeader("Auto-Submitted", "auto-generated")
	letter.Subject(m.Subject)
	text := m.Text
	if !strings.Contains(text, m.Link) {
		text += "\n\n" + m.Link
	}
	letter.SetBodyString(mail.TypeTextPlain, text+"\n")
	return letter, nil
}

// dialSMTP returns a connection that is logged in, and that closes when ctx ends.
func (s *Sender) dialSMTP(ctx context.Context, settings *authv1.EmailSettings) (*smtp.Client, error) {
	server, err := url.Parse(settings.GetServer())
	if err != nil {
		return nil, err
	}
	raw, err := s.DialContext(ctx, "tcp", server.Host)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })

	conn, config := raw, &tls.Config{ServerName: server.Hostname(), RootCAs: s.Roots, MinVersion: tls.VersionTLS12}
	policy, login := mail.TLSMandatory, mail.SMTPAuthAutoDiscover
	if server.Scheme == "smtps" {
		// With this policy the library finds the connection encrypted, and asks for no STARTTLS.
		conn, policy = tls.Client(raw, config), mail.TLSOpportunistic
	} else if peer, ok := raw.RemoteAddr().(*net.TCPAddr); ok && peer.IP.IsLoopback() {
		policy, login = mail.NoTLS, mail.SMTPAuthPlainNoEnc
	}
	options := []mail.Option{
		mail.WithTLSPolicy(policy), mail.WithTLSConfig(config), mail.WithTimeout(Timeout),
		mail.WithDialContextFunc(func(context.Context, string, string) (net.Conn, error) { return conn, nil }),
	}
	if settings.GetUsername() != "" {
		options = append(options, mail.WithSMTPAuth(login), mail.WithUsername(settings.GetUsername()), mail.WithPassword(settings.GetPassword()))
	}
	client, err := mail.NewClient(server.Hostname(), options...)
	if err != nil {
		return nil, err
	}
	return client.DialToSMTPClientWithContext(ctx)
}

// submit sends a letter to all whom the server accepts. The library would send it
// to nobody if one address is unknown, as that of someone who has left is.
func submit(client *smtp.Client, to []string, letter *mail.Msg) error {
	from, err := letter.GetSender(false)
	if err != nil {
		return err
	}
	if err := client.Mail(from); err != nil {
		return fmt.Errorf("the mail server refused the sender: %w", err)
	}
	var refused []string
	for _, address := range to {
		if err := client.Rcpt("<" + address + ">"); isPermanent(err) {
			refused = append(refused, fmt.Sprintf("%s (%v)", address, err))
		} else if err != nil {
			return fmt.Errorf("the mail server put off %s: %w", address, err)
		}
	}
	if len(refused) < len(to) {
		if err := writeData(client, letter); isPermanent(err) {
			return fmt.Errorf("the mail server refused the message: %w; %w", err, ErrFinal)
		} else if err != nil {
			return fmt.Errorf("the mail server did not take the message: %w", err)
		}
	}
	if len(refused) > 0 {
		return fmt.Errorf("the mail server refused %d of %d recipients: %s; %w", len(refused), len(to), strings.Join(refused, ", "), ErrFinal)
	}
	return nil
}

func writeData(client *smtp.Client, letter *mail.Msg) error {
	data, err := client.Data()
	if err != nil {
		return err
	}
	if _, err := letter.WriteTo(data); err != nil {
		return err
	}
	return data.Close()
}

func isPermanent(err error) bool {
	reply, ok := errors.AsType[*textproto.Error](err)
	return ok && reply.Code >= 500
}
