// Package mailbox runs a real SMTP server on loopback, which hands its mail to a test.
package mailbox

import (
	"crypto/tls"
	"io"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
)

// The only login that the server accepts, and that it requires.
const (
	Username = "trestle"
	Password = "not-a-real-password"
)

// Unknown is an address that the server refuses for good, and Busy one that it puts off once.
const (
	Unknown = "unknown@example.com"
	Busy    = "busy@example.com"
)

// Mail is a message that the server has accepted.
type Mail struct {
	// To is the envelope's.
	To     []string
	Header mail.Header
	// Text is the decoded body, with LF for CRLF.
	Text      string
	Encrypted bool
}

// Server is a running server.
type Server struct {
	// Addr is its host and port.
	Addr     string
	Received chan Mail
	// Logins counts the passwords that it has been sent.
	Logins atomic.Int32

	wasBusy atomic.Bool
}

// Options say how a server encrypts. With none it does not.
type Options struct {
	// TLS makes it offer STARTTLS or, with Implicit, speak TLS from the start.
	TLS      *tls.Config
	Implicit bool
}

// New starts a server that ends with the test.
func New(t testing.TB, o Options) *Server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if o.Implicit {
		listener = tls.NewListener(listener, o.TLS)
	}
	s := &Server{Addr: listener.Addr().String(), Received: make(chan Mail, 1000)}
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) { return &session{server: s, conn: conn}, nil }))
	server.Domain, server.TLSConfig, server.AllowInsecureAuth = "localhost", o.TLS, true
	go func() { _ = server.Serve(listener) }() // Fails only once it is closed.
	t.Cleanup(func() { _ = server.Close() })
	return s
}

type session struct {
	server   *Server
	conn     *smtp.Conn
	loggedIn bool
	to       []string
}

func (*session) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *session) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, username, password string) error {
		s.server.Logins.Add(1)
		if username != Username || password != Password {
			// It quotes the password, as a careless server might.
			return &smtp.SMTPError{Code: 535, Message: password + " is not the password"}
		}
		s.loggedIn = true
		return nil
	}), nil
}

func (s *session) Mail(string, *smtp.MailOptions) error {
	if !s.loggedIn {
		return smtp.ErrAuthRequired
	}
	return nil
}

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	switch {
	case to == Unknown:
		return &smtp.SMTPError{Code: 550, Message: "no such user"}
	case to == Busy && !s.server.wasBusy.Swap(true):
		return &smtp.SMTPError{Code: 451, Message: "try again later"}
	}
	s.to = append(s.to, to)
	return nil
}

func (s *session) Data(r io.Reader) error {
	message, err := mail.ReadMessage(r)
	if err != nil {
		return err
	}
	body := message.Body
	if message.Header.Get("Content-Transfer-Encoding") == "quoted-printable" {
		body = quotedprintable.NewReader(body)
	}
	text, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	_, encrypted := s.conn.TLSConnectionState()
	s.server.Received <- Mail{To: s.to, Header: message.Header, Text: strings.ReplaceAll(string(text), "\r\n", "\n"), Encrypted: encrypted}
	return nil
}

func (s *session) Reset()      { s.to = nil }
func (*session) Logout() error { return nil }
