package web_test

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
	"github.com/trestle-run/trestle/worker/internal/tools/builtin"
	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
	"github.com/trestle-run/trestle/worker/internal/tools/web"
)

// serve makes every dial reach handler. Only public.test resolves to a public address.
func serve(b *toolstest.Bench, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	b.Cleanup(server.Close)
	b.Env.Web = &tools.Web{Network: toolstest.Must(egress.New(descriptor.Egress{Level: "full"}, &netguard.Guard{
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
	}, func(*runnerv1.Event) {})).Network(b.Env.Cell)}
	return server
}

func TestWebTools(t *testing.T) {
	b := toolstest.New(t, nil)
	serve(b, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/page":
			w.Header().Set("Content-Type", "text/html; charset=iso-8859-1")
			fmt.Fprint(w, "<script>no</script><h1>Caf\xe9</h1><a href='/next'>more</a>")
		case "/hidden":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprint(w, "<p>&#122;"+toolstest.Token[1:]+"</p>")
		case "/secret":
			fmt.Fprint(w, "key: "+toolstest.Token)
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
	b.Gives("webfetch", args{"url": site + "/page"}, "HTTP 200 OK, text/html, from "+site+"/page\n\n# Café\n\n[more]("+site+"/next)")
	b.Ends("http", args{"url": site + "/page"}, "more</a>")
	b.Ends("http", args{"url": site, "method": "PUT", "headers": args{"x-a": "1"}, "body": "b"}, "\n\nPUT 1 b")
	b.Ends("webfetch", args{"url": site + "/hidden"}, "[redacted:TOKEN]")
	b.Ends("http", args{"url": site + "/secret", "maxBytes": 12}, "key: \n[Cut here; the response goes on.]")
	b.Ends("webfetch", args{"url": site + "/big"}, "x\n[Cut here; the response goes on.]")
	b.Fails("webfetch", args{"url": site + "/away"},
		`not a public address; to open it, add "egress": {"level": "full", "allow": ["inner.test:80"]} to the descriptor`)
	b.Fails("http", args{"url": "http://inner.test/"}, "not a public address")
	b.Fails("http", args{"url": site, "headers": args{"host": "other.test"}}, "the header Host cannot differ")
	b.Ends("http", args{"url": site, "headers": args{"Host": "public.test", "x-a": "1"}}, "GET 1 ")
	b.Fails("webfetch", args{"url": "file:///x"}, "must start with http")
}

func TestAPageIsReadInItsOwnCharset(t *testing.T) {
	pages := map[string][2]string{
		"/meta":      {`<meta charset="Shift_JIS">` + "\x93\xfa\x96\x7b", "日本"},
		"/equiv":     {`<meta http-equiv="Content-Type" content="text/html; charset=koi8-r">` + "\xc4\xc1", "да"},
		"/mark":      {"\xff\xfe\xe9\x00", "é"},
		"/late-utf8": {strings.Repeat("x", 2000) + "日本", "x日本"},
		"/latin1":    {"caf\xe9 noir", "café noir"},
	}
	b := toolstest.New(t, nil)
	serve(b, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, pages[r.URL.Path][0])
	})
	for path, page := range pages {
		b.Ends("webfetch", args{"url": "http://public.test" + path}, page[1])
	}
	b.Ends("webfetch", args{"url": "http://public.test/late-utf8", "maxBytes": 2004}, "x日\n[Cut here; the response goes on.]")
}

func TestWebSearch(t *testing.T) {
	b := toolstest.New(t, nil)
	engine := serve(b, func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Get("format") == "json":
			fmt.Fprintf(w, `{"results":[{"title":%q,"url":"u","content":"c"},{"title":"second"}]}`, query.Get("q"))
		case r.Header.Get("X-Subscription-Token") == "good":
			fmt.Fprint(w, `{"web":{"results":[{"title":"t","url":"u","description":"d"}]}}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	if _, err := builtin.Select(b.Env, "", []string{"web_search"}); err == nil {
		t.Error("web_search is offered with no engine")
	}
	b.Env.Web.Search = toolstest.Must(web.NewSearch(engine.URL, ""))
	b.Gives("web_search", args{"query": "a&b=c", "limit": 1}, "a&b=c\nu\nc")
	b.Env.Web.Search = toolstest.Must(web.NewSearch(engine.URL, "good"))
	b.Gives("web_search", args{"query": "q"}, "t\nu\nd")
	b.Env.Web.Search = toolstest.Must(web.NewSearch(engine.URL, "bad"))
	b.Fails("web_search", args{"query": "q"}, "HTTP 401")

	b.Env.Web.Search = toolstest.Must(web.NewSearch(engine.URL, "good"))
	allow := func(host string) {
		b.Env.Web.Network = toolstest.Must(egress.New(descriptor.Egress{Level: "custom", Allow: []string{host}}, new(netguard.Guard), func(*runnerv1.Event) {})).Network(b.Env.Cell)
	}
	allow("other.test")
	b.Fails("web_search", args{"query": "q"}, "egress does not allow")
	allow(engine.Listener.Addr().String())
	b.Gives("web_search", args{"query": "q"}, "t\nu\nd")
}
