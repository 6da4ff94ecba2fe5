package web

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
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// NewSearch returns nil if no engine is set.
func NewSearch(address, key string) (*tools.Search, error) {
	if address == "" && key == "" {
		return nil, nil
	}
	endpoint, err := url.Parse(cmp.Or(address, "https://api.search.brave.com/res/v1/web/search"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, fault.New(fault.Validation, "--search-url is not a URL").WithHint("write it like https://searx.example.com/search")
	}
	return &tools.Search{Endpoint: endpoint, Key: key}, nil
}

func engineAddress(s *tools.Search) string {
	port := "443"
	if s.Endpoint.Scheme == "http" {
		port = "80"
	}
	return net.JoinHostPort(s.Endpoint.Hostname(), cmp.Or(s.Endpoint.Port(), port))
}

type hit struct{ Title, URL, Content, Description string }

// The key must not follow a redirect.
var searchClient = &http.Client{Timeout: webTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func find(ctx context.Context, s *tools.Search, query string, limit int) ([]hit, error) {
	address, values, header := *s.Endpoint, s.Endpoint.Query(), http.Header{"Accept": {"application/json"}}
	values.Set("q", query)
	if s.Key != "" {
		values.Set("count", fmt.Sprint(limit))
		header.Set("X-Subscription-Token", s.Key)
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

// Search returns the tool web_search.
func Search(env tools.Env) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "web_search", Effects: tools.Read,
		Description: "Search the web. Gives titles, URLs and snippets.",
		InputSchema: `{"type":"object","properties":{
			"query":{"type":"string","minLength":1,"maxLength":400},
			"limit":{"type":"integer","minimum":1,"maximum":20,"description":"Default 5"}
		},"required":["query"],"additionalProperties":false}`,
	}, func(ctx context.Context, args searchArgs, _ tools.Call) (tools.Result, error) {
		if env.Web.Network.Check(ctx, engineAddress(env.Web.Search)) != nil {
			return tools.Result{}, errors.New("the workflow's egress does not allow the search engine")
		}
		hits, err := find(ctx, env.Web.Search, args.Query, cmp.Or(args.Limit, 5))
		var rows []string
		for _, h := range hits {
			rows = append(rows, tools.Shorten(env.Redactor.String(h.Title+"\n"+h.URL+"\n"+h.Content+h.Description), 2000))
		}
		return tools.Result{
			Text: cmp.Or(strings.Join(rows, "\n\n"), "No results."), Kind: tools.KindSearch, Summary: args.Query + ", " + tools.Count(len(hits), "result", "results"),
			DataJSON: tools.ToJSON(tools.Data{"pattern": args.Query, "count": len(hits), "truncated": false}),
		}, err
	})
}
