package browser

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
)

const (
	maxEntries    = 1000
	maxEntryBytes = 16 << 10
)

// logs is what pages have printed and requested.
type logs struct {
	console []*computerv1.ConsoleEntry
	network []request
}

type request struct {
	*computerv1.NetworkEntry
	id string
}

var levels = map[string]string{"info": "info", "warning": "warn", "error": "error", "assert": "error", "debug": "debug"}

func now() float64 { return float64(time.Now().UnixMilli()) }

func entryText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxEntryBytes)], "")
}

func newest[T any](entries []T, entry T) []T {
	return append(entries[max(0, len(entries)+1-maxEntries):], entry)
}

func (l *logs) log(level, text string) {
	l.console = newest(l.console, &computerv1.ConsoleEntry{Level: level, Text: entryText(text), Timestamp: now()})
}

func (l *logs) hearLogs(method string, p params) {
	switch method {
	case "Runtime.consoleAPICalled":
		var parts []string
		for _, value := range p.Args {
			parts = append(parts, value.String())
		}
		level, known := levels[p.Type]
		if !known {
			level = "log"
		}
		l.log(level, strings.Join(parts, " "))
	case "Runtime.exceptionThrown":
		l.log("error", "Uncaught "+p.ExceptionDetails.String())
	case "Network.requestWillBeSent":
		if l.answered(p.RequestID, p.RedirectResponse.Status); !strings.HasPrefix(p.Request.URL, "data:") {
			l.network = newest(l.network, request{&computerv1.NetworkEntry{Method: p.Request.Method, Url: entryText(p.Request.URL), Timestamp: now()}, p.RequestID})
		}
	case "Network.responseReceived":
		l.answered(p.RequestID, p.Response.Status)
	}
}

func (l *logs) answered(id string, status uint32) {
	for _, r := range slices.Backward(l.network) {
		if r.id == id {
			r.Status = status
			return
		}
	}
}

func (l *logs) list(req *computerv1.Request, resp *computerv1.Response) {
	switch kind := req.GetKind().(type) {
	case *computerv1.Request_ConsoleSince:
		resp.Console = slices.DeleteFunc(slices.Clone(l.console), func(e *computerv1.ConsoleEntry) bool { return e.GetTimestamp() < kind.ConsoleSince })
	case *computerv1.Request_NetworkSince:
		for _, r := range l.network {
			if r.GetTimestamp() >= kind.NetworkSince {
				resp.Network = append(resp.Network, proto.CloneOf(r.NetworkEntry)) // Its status may yet change.
			}
		}
	}
}
