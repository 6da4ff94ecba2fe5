package sandbox

import (
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// No process of a cell may bind a port this low, so none clashes with these.
var (
	relayAt    = netip.MustParseAddrPort("127.0.0.53:1")
	resolverAt = netip.MustParseAddrPort("127.0.0.53:53")
)

// openExit starts the network's resolver and its relay, which are the only way out of it.
func (n *network) openExit(ctx context.Context) error {
	// Better to learn now than at a run's first connection that this is forbidden.
	fd, err := borrow(n.keeper.tree.(hostSupervisor).process.Pid, 0)
	if err != nil {
		return err
	}
	unix.Close(fd)
	closeLater := func(c io.Closer) { context.AfterFunc(n.life, func() { c.Close() }) }
	listener, err := n.listen(ctx, relayAt)
	if err != nil {
		return err
	}
	n.relay = newRelay(n.life, listener)
	_, at := sockaddr(resolverAt)
	file, err := n.socket(ctx, udp4Socket, func(fd int) error { return unix.Bind(fd, at) })
	if err != nil {
		return err
	}
	defer file.Close()
	queries, err := net.FilePacketConn(file)
	if err != nil {
		return err
	}
	closeLater(queries)
	watch, err := n.make(ctx, connectWatch)
	if err != nil {
		return err
	}
	closeLater(watch)
	go n.names.serve(queries, func(name string) bool {
		route := n.cell.route.Load()
		return route != nil && route.way.Admits(Agent, name, 0) // A query does not say who asks.
	})
	go answerConnects(watch, n.connect)
	return nil
}

func (n *network) connect(call connectCall) error {
	c, host, port := n.cell, n.names.host(call.to.Addr()), call.to.Port()
	route := c.route.Load()
	if route == nil || isLocal(call.to) && n.taken(n.life, call.to) {
		c.reportConnect(call, host, false)
		return errCarryOn
	}
	_, party := c.ancestry(call.pid)
	next := route.leg(party, host, port)
	switch {
	case !isLocal(call.to):
		if !route.way.Admits(party.Role, host, port) {
			return unix.EACCES
		}
	case c.listensOnHost(port):
		next = leg{dial: func(ctx context.Context) (net.Conn, error) { return dialLocal(ctx, dialHost, call.to) }}
	// Whoever waits for a server of the run's to start must be refused until it has.
	case !hostListens(port) || !route.way.Admits(party.Role, host, port) || !next.dialAhead(n.life):
		return errCarryOn
	}
	c.reportConnect(call, host, true)
	return n.relay.divert(call.socket, next)
}

// dialAhead reports whether the leg's host answers, and keeps the connection for it.
func (l *leg) dialAhead(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := l.dial(ctx)
	if err != nil {
		return false
	}
	if l.handler != nil { // It makes connections of its own.
		conn.Close()
		return true
	}
	unclaimed := time.AfterFunc(patience, func() { conn.Close() })
	l.dial = func(context.Context) (net.Conn, error) {
		unclaimed.Stop()
		return conn, nil
	}
	return true
}
