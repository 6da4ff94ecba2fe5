package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/panics"
)

// standIns is set aside for benchmarks, so no real host is in it.
var standIns = netip.MustParsePrefix("198.18.0.0/16")

// resolverFiles send every look-up in an isolated cell to its own resolver.
func resolverFiles() map[string]string {
	name, _ := os.Hostname()
	return map[string]string{
		"/etc/hosts":         fmt.Sprintf("127.0.0.1 localhost %s\n", name),
		"/etc/resolv.conf":   fmt.Sprintf("nameserver %s\nsearch .\n", resolverAt.Addr()),
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	}
}

// names is the resolver of a cell's own network. It gives each admitted name an
// address that stands for it, and passes no query on, so none carries data out.
type names struct {
	mu     sync.Mutex
	last   netip.Addr
	byName map[string]netip.Addr
	byAddr map[netip.Addr]string
}

// host returns the name that ip stands for, or else ip as text.
func (n *names) host(ip netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if name, ok := n.byAddr[ip]; ok {
		return name
	}
	return ip.String()
}

func (n *names) standIn(name string) (ip netip.Addr, ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byName == nil {
		n.last, n.byName, n.byAddr = standIns.Addr(), map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	if ip, ok = n.byName[name]; !ok && standIns.Contains(n.last.Next()) {
		n.last = n.last.Next()
		ip, ok, n.byName[name], n.byAddr[n.last] = n.last, true, n.last, name
	}
	return ip, ok
}

// maxLookups is how many names of one network are looked up at once.
const maxLookups = 32

func (n *names) serve(conn net.PacketConn, admits func(name string) bool) {
	var lookups errgroup.Group
	lookups.SetLimit(maxLookups)
	packet := make([]byte, 1500)
	for {
		size, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if query.Unpack(packet[:size]) != nil || query.Response || len(query.Questions) != 1 {
			continue
		}
		lookups.Go(panics.Try(context.Background(), func() error {
			answer := dnsmessage.Message{Questions: query.Questions, Header: dnsmessage.Header{
				ID: query.ID, Response: true, RecursionDesired: query.RecursionDesired, RecursionAvailable: true,
			}}
			answer.RCode, answer.Answers = n.answer(query.Questions[0], admits)
			reply, err := answer.Pack()
			if err == nil {
				_, err = conn.WriteTo(reply, from)
			}
			return err // Nobody reads it: the client asks again.
		}))
	}
}

func (n *names) answer(q dnsmessage.Question, admits func(name string) bool) (dnsmessage.RCode, []dnsmessage.Resource) {
	// The way may log the name, and could not mask a secret in it whose case had changed.
	name := strings.TrimSuffix(q.Name.String(), ".")
	if q.Type == dnsmessage.TypePTR || !admits(name) {
		return dnsmessage.RCodeNameError, nil
	} else if q.Type != dnsmessage.TypeA {
		return dnsmessage.RCodeSuccess, nil
	}
	ip, ok := n.standIn(strings.ToLower(name))
	if !ok {
		return dnsmessage.RCodeServerFailure, nil
	}
	return dnsmessage.RCodeSuccess, []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: 3600}, Body: &dnsmessage.AResource{A: ip.As4()},
	}}
}
