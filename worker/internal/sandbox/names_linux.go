package sandbox

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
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

// names is the resolver of an isolated cell. It gives each admitted name an
// address that stands for it, and asks nobody, so no query carries data out.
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

func (n *names) serve(conn net.PacketConn, way Way) {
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
		answer := dnsmessage.Message{Questions: query.Questions, Header: dnsmessage.Header{
			ID: query.ID, Response: true, RecursionDesired: query.RecursionDesired, RecursionAvailable: true,
		}}
		answer.RCode, answer.Answers = n.answer(query.Questions[0], way)
		if reply, err := answer.Pack(); err == nil {
			_, _ = conn.WriteTo(reply, from)
		}
	}
}

func (n *names) answer(q dnsmessage.Question, way Way) (dnsmessage.RCode, []dnsmessage.Resource) {
	// The way may log the name, and could not mask a secret in it whose case had changed.
	name := strings.TrimSuffix(q.Name.String(), ".")
	if q.Type == dnsmessage.TypePTR || !way.Admits(name, 0) {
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
