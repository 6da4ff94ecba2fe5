package screens

import (
	"context"
	"fmt"
	"net"
	"os"
	"path"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/tunnel"
	"github.com/trestle-run/trestle/internal/platform/xauth"
)

// firstDisplayPort is that of display 0.
const firstDisplayPort = 6000

// offerDisplay gives the run's programs a port that leads to the X server. It is
// TCP, as only bubblewrap gives a run its own /tmp/.X11-unix. Others that reach
// the port lack the cookie.
func (s *Session) offerDisplay(ctx context.Context, cookie []byte) error {
	all := s.all
	temp, err := os.OpenRoot(all.TempDir)
	if err != nil {
		return err
	}
	defer temp.Close()
	authority := ".Xauthority-" + path.Base(s.ID)
	if err := temp.WriteFile(authority, xauth.File(cookie), 0o600); err != nil {
		return err
	}
	listener, err := all.Cell.ListenTCP(ctx, 0)
	if err != nil {
		return err
	}
	context.AfterFunc(s.life, func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.join(conn)
		}
	}()
	all.mu.Lock()
	defer all.mu.Unlock()
	all.display = map[string]string{
		"DISPLAY":    fmt.Sprintf("127.0.0.1:%d", listener.Addr().(*net.TCPAddr).Port-firstDisplayPort),
		"XAUTHORITY": path.Join(all.Cell.Inside().Temp, authority),
	}
	return nil
}

func (s *Session) join(client net.Conn) {
	server, err := s.tunnel.Connect(s.life, &computerv1.Request{Kind: &computerv1.Request_Display{Display: &computerv1.Nothing{}}})
	if err != nil {
		client.Close()
		return
	}
	tunnel.Join(client, server)
}

// Display returns the variables that lead a program to the open desktop, if there is one.
func (ss *Sessions) Display() map[string]string {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.display
}
