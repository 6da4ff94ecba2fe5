package tools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Search is the operator's search engine. Its address is not the model's choice,
// and so may be private; but a query leaves the run, so the egress rules must allow it.
type Search struct {
	endpoint *url.URL
	brave    bool
	key      string
}

// NewSearch returns nil if no engine is set. A key makes it Brave's API; without
// one it is a SearXNG.
func NewSearch(address, key string) (*Search, error) {
	if address == "" && key == "" {
		return nil, nil
	}
	endpoint, err := url.Parse(cmp.Or(address, "https://api.search.brave.com/res/v1/web/search"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, fault.New(fault.Validation, "--search-url is not a URL").WithHint("write it like https://searx.example.com/search")
	}
	return &Search{endpoint, key != "", key}, nil
}

func (s *Search) address() string {
	port := "443"
	if s.endpoint.Scheme == "http" {
		port = "80"
	}
	return net.JoinHostPort(s.endpoint.Hostname(), cmp.Or(s.endpoint.Port(), port))
}

type hit struct{ Title, URL, Content, Description string }

// The key must not follow a redirect.
var searchClient = &http.Client{Timeout: webTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (s *Search) find(ctx context.Context, query string, limit int) ([]hit, error) {
	address, values, header := *s.endpoint, s.endpoint.Query(), http.Header{"Accept": {"application/json"}}
	if values.Set("q", query); s.brave {
		values.Set("count", fmt.Sprint(limit))
		header.Set("X-Subscription-Token", s.key)
	} else {
		values.Set("format", "json")
	}
	address.RawQuery = values.Encode()
	resp, err := searchClient.Do((&http.Request{Method: http.MethodGet, URL: &address, Header: header}).WithContext(ctx))
	if err != nil { // Its text has the operator's address.
		return nil, errors.New("the search engine cannot be reached")
	}
	defer resp.Body.Close()
	var answer struct {
		Results []hit
		Web     struct{ Results []hit }
	}
	if resp.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(resp.Body, maxWebBytes)).Decode(&answer) != nil {
		return nil, fmt.Errorf("the search engine answered HTTP %d, with no results in JSON", resp.StatusCode)
	}
	hits := append(answer.Results, answer.Web.Results...)
	return hits[:min(len(hits), limit)], nil
}

type searchArgs struct {
	Query string
	Limit int
}

func webSearchTool(env Env) Tool {
	return define(env.Redactor, Tool{
		Name: "web_search", ReadOnly: true,
		Description: "Search the web. Gives titles, URLs and snippets.",
		InputSchema: `{"type":"object","properties":{
			"query":{"type":"string","minLength":1,"maxLength":400},
			"limit":{"type":"integer","minimum":1,"maximum":20,"description":"Default 5"}
		},"required":["query"],"additionalProperties":false}`,
	}, func(ctx context.Context, args searchArgs, _ Call) (Result, error) {
		if env.Web.Network.Check(ctx, env.Web.Search.address()) != nil {
			return Result{}, errors.New("the workflow's egress does not allow the search engine")
		}
		hits, err := env.Web.Search.find(ctx, args.Query, cmp.Or(args.Limit, 5))
		var rows []string
		for _, h := range hits {
			rows = append(rows, shorten(env.Redactor.String(h.Title+"\n"+h.URL+"\n"+h.Content+h.Description), 2000))
		}
		return Result{
			Text: cmp.Or(strings.Join(rows, "\n\n"), "No results."), Kind: KindSearch, Summary: args.Query + ", " + count(len(hits), "result", "results"),
			DataJSON: toJSON(data{"pattern": args.Query, "count": len(hits), "truncated": false}),
		}, err
	})
}
