package tools_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// serve makes every dial reach handler. Only public.test resolves to a public address.
func (b *bench) serve(handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	b.Cleanup(server.Close)
	b.env.Web = &tools.Web{Network: must(egress.New(descriptor.Egress{Level: "full"}, &netguard.Guard{
		Flag: "--fetch-allow",
		Resolve: func(_ context.Context, _, host string) ([]netip.Addr, error) {
			if host == "public.test" {
				return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
			}
			return []netip.Addr{netip.MustParseAddr("10.0.0.1")}, nil
		},
		Dial: func(_ context.Context, network, _ string) (net.Conn, error) {
			return net.Dial(network, server.Listener.Addr().String())
		},
	}, func(*runnerv1.Event) {})).Network(b.env.Cell)}
	return server
}

func TestWebTools(t *testing.T) {
	b := newBench(t, nil)
	b.serve(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/page":
			w.Header().Set("Content-Type", "text/html; charset=iso-8859-1")
			fmt.Fprint(w, "<script>no</script><h1>Caf\xe9</h1><a href='/next'>more</a>")
		case "/hidden":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprint(w, "<p>&#122;"+token[1:]+"</p>")
		case "/secret":
			fmt.Fprint(w, "key: "+token)
		case "/away":
			http.Redirect(w, r, "http://inner.test/page", http.StatusFound)
		case "/big":
			fmt.Fprint(w, strings.Repeat("x", 60_000))
		default:
			body, _ := io.ReadAll(r.Body)
			w.WriteHeader(http.StatusTeapot)
			fmt.Fprint(w, r.Method, " ", r.Header.Get("X-A"), " ", string(body))
		}
	})
	const site = "http://public.test"
	b.gives("webfetch", args{"url": site + "/page"}, "HTTP 200 OK, text/html, from "+site+"/page\n\n# Café\n\n[more]("+site+"/next)")
	b.ends("http", args{"url": site + "/page"}, "more</a>")
	b.ends("http", args{"url": site, "method": "PUT", "headers": args{"x-a": "1"}, "body": "b"}, "\n\nPUT 1 b")
	b.ends("webfetch", args{"url": site + "/hidden"}, "[redacted:TOKEN]")
	b.ends("http", args{"url": site + "/secret", "maxBytes": 12}, "key: \n[Cut here; the response goes on.]")
	b.ends("webfetch", args{"url": site + "/big"}, "x\n[Cut here; the response goes on.]")
	b.fails("webfetch", args{"url": site + "/away"}, "inner.test is not a public address, and the operator's --fetch-allow")
	b.fails("http", args{"url": "http://inner.test/"}, "not a public address")
	b.fails("http", args{"url": site, "headers": args{"host": "other.test"}}, "the header Host cannot differ")
	b.ends("http", args{"url": site, "headers": args{"Host": "public.test", "x-a": "1"}}, "GET 1 ")
	b.fails("webfetch", args{"url": "file:///x"}, "must start with http")
}

func TestWebSearch(t *testing.T) {
	b := newBench(t, nil)
	engine := b.serve(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Get("format") == "json":
			fmt.Fprintf(w, `{"results":[{"title":%q,"url":"u","content":"c"},{"title":"second"}]}`, query.Get("q"))
		case r.Header.Get("X-Subscription-Token") == "good":
			fmt.Fprint(w, `{"web":{"results":[{"title":"t","url":"u","description":"d"}]}}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	if _, err := tools.Builtins(b.env, "", []string{"web_search"}); err == nil {
		t.Error("web_search is offered with no engine")
	}
	b.env.Web.Search = must(tools.NewSearch(engine.URL, ""))
	b.gives("web_search", args{"query": "a&b=c", "limit": 1}, "a&b=c\nu\nc")
	b.env.Web.Search = must(tools.NewSearch(engine.URL, "good"))
	b.gives("web_search", args{"query": "q"}, "t\nu\nd")
	b.env.Web.Search = must(tools.NewSearch(engine.URL, "bad"))
	b.fails("web_search", args{"query": "q"}, "HTTP 401")

	b.env.Web.Search = must(tools.NewSearch(engine.URL, "good"))
	allow := func(host string) {
		b.env.Web.Network = must(egress.New(descriptor.Egress{Level: "custom", Allow: []string{host}}, nil, func(*runnerv1.Event) {})).Network(b.env.Cell)
	}
	allow("other.test")
	b.fails("web_search", args{"query": "q"}, "egress does not allow")
	allow(engine.Listener.Addr().String())
	b.gives("web_search", args{"query": "q"}, "t\nu\nd")
}

func TestClockAndTodo(t *testing.T) {
	b := newBench(t, nil)
	if text := b.run("clock", args{"timezone": "Asia/Kolkata"}).Text; !strings.Contains(text, "+05:30 Asia/Kolkata") {
		t.Errorf("clock gave %s", text)
	}
	b.fails("clock", args{"timezone": "Mars"}, "unknown time zone")
	b.gives("todo", args{"todos": []args{{"content": "a", "status": "completed"}, {"content": "b", "status": "pending"}}}, "1 of 2 done\n[completed] a\n[pending] b")
}
