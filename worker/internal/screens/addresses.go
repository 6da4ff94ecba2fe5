package screens

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const dialTimeout = 20 * time.Second

// addresses is what the program has opened up to a browser by naming it.
type addresses struct {
	mu sync.Mutex
	// named holds the host:port of each page that it went to.
	named map[string]bool
	// files is nil until it has gone to a file.
	files *fileServer
}

var schemeless = regexp.MustCompile(`^([\w.-]+)(:\d+)?([/?#]|$)`)

var login = regexp.MustCompile(`^((?i:https?)://)[^/?#\\]*@`)

// Resolve returns where the browser should go for an address as it was written.
// Only a program may name a file, and only a program's word opens a port of the
// worker's own loopback, which it could reach by itself.
func (s *Session) Resolve(address string, byProgram bool) (string, error) {
	address = strings.TrimSpace(address)
	if m := schemeless.FindStringSubmatch(address); m != nil {
		if _, err := netip.ParseAddr(m[1]); err == nil || !strings.Contains(m[1], ".") {
			address = "http://" + address
		} else {
			address = "https://" + address
		}
	}
	if strings.EqualFold(address, "about:blank") {
		return "about:blank", nil
	} else if byProgram && strings.HasPrefix(strings.ToLower(address), "data:") {
		return address, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Browsers take a stray percent sign, and any character in a password, and Go does not.
	u, err := url.Parse(strings.ReplaceAll(login.ReplaceAllString(address, "$1"), "%", "%25"))
	switch {
	case err == nil && u.Scheme == "file" && byProgram:
		return s.fileAddress(address)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || !byProgram && s.files.isHost(u.Hostname()):
		return "", fault.New(fault.Validation, "the browser does not go to that address").WithHint("give an http: or https: address, such as https://example.com/")
	case byProgram:
		port := u.Port()
		if port == "" {
			port = map[string]string{"http": "80", "https": "443"}[u.Scheme]
		}
		if s.named == nil {
			s.named = map[string]bool{}
		}
		s.named[net.JoinHostPort(strings.ToLower(u.Hostname()), port)] = true
	}
	return address, nil
}

// fileAddress serves a file of the workspace in place of the replica's disk, which is not the run's.
func (s *Session) fileAddress(address string) (string, error) {
	workspace := s.all.Cell.Inside().Workspace
	u, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(path.Clean(u.Path), workspace+"/") {
		return "", fault.New(fault.Validation, "a file: address must lead to a file in the workspace, %s", workspace).WithHint("make it with pathToFileURL() from node:url")
	}
	if s.files == nil {
		s.files = serveFiles(s.life, s.all.Workspace)
	}
	u.Scheme, u.Host, u.Path, u.RawPath = "http", s.files.host, strings.TrimPrefix(path.Clean(u.Path), workspace), ""
	s.files.name(u.Path)
	return u.String(), nil
}

// Shown is the inverse of Resolve, for the addresses in a text.
func (s *Session) Shown(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.files == nil {
		return text
	}
	workspace := s.all.Cell.Inside().Workspace
	// A page without a title is called by its address, less the scheme.
	return strings.ReplaceAll(strings.ReplaceAll(text, "http://"+s.files.host, "file://"+workspace), s.files.host, workspace)
}

func (s *Session) dial(address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.life, dialTimeout)
	defer cancel()
	s.mu.Lock()
	named, files := s.named[address], s.files
	s.mu.Unlock()
	if files != nil && address == files.host+":80" {
		return files.listener.DialContext(ctx)
	}
	return s.all.Network.DialForBrowser(ctx, address, named)
}
