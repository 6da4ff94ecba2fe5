// Package web holds the tools that reach the network, within the run's egress policy.
package web

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	markdown "github.com/JohannesKaufmann/html-to-markdown/v2"
	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"golang.org/x/net/html/charset"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

// KindWeb is the kind of the results of webfetch and http: method, url, status, truncated.
const KindWeb = "web"

const (
	maxWebBytes = 5 << 20
	maxWebChars = 50_000
	webTimeout  = time.Minute
)

type webArgs struct {
	URL, Method, Body string
	Headers           map[string]string
	MaxBytes          int
}

const maxBytesSchema = `"maxBytes":{"type":"integer","minimum":1,"maximum":5242880}`

// Fetch returns the tool webfetch.
func Fetch(env tools.Env) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "webfetch", Effects: tools.Read,
		Description: "Get a web page as Markdown, up to 50,000 characters.",
		InputSchema: `{"type":"object","properties":{"url":{"type":"string"},` + maxBytesSchema + `},"required":["url"],"additionalProperties":false}`,
	}, func(ctx context.Context, args webArgs, _ tools.Call) (tools.Result, error) {
		return fetch(ctx, env, args, true)
	})
}

// HTTP returns the tool http.
func HTTP(env tools.Env) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "http", NoFiles: true,
		Description: "Make an HTTP request, and get the status and the raw body.",
		InputSchema: `{"type":"object","properties":{
			"url":{"type":"string"},
			"method":{"type":"string","enum":["GET","POST","PUT","PATCH","DELETE","HEAD","OPTIONS"]},
			"headers":{"type":"object","additionalProperties":{"type":"string"}},
			"body":{"type":"string"},` + maxBytesSchema + `
		},"required":["url"],"additionalProperties":false}`,
	}, func(ctx context.Context, args webArgs, _ tools.Call) (tools.Result, error) {
		return fetch(ctx, env, args, false)
	})
}

func fetch(ctx context.Context, env tools.Env, args webArgs, asPage bool) (tools.Result, error) {
	req, err := http.NewRequestWithContext(ctx, args.Method, strings.TrimSpace(args.URL), strings.NewReader(args.Body))
	if err != nil || req.URL.Host == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return tools.Result{}, errors.New("the url must start with http:// or https:// and a host")
	}
	req.Header.Set("User-Agent", "Trestle")
	for name, value := range args.Headers {
		req.Header.Set(name, value)
	}
	// The egress rules judge the url's host, so a request may name no other.
	if host := req.Header.Get("Host"); host != "" && !strings.EqualFold(host, req.URL.Host) {
		return tools.Result{}, errors.New("the header Host cannot differ from the url's host; leave it out")
	}
	resp, err := (&http.Client{Timeout: webTimeout, Transport: env.Web.Network.ForModel()}).Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return tools.Result{}, fmt.Errorf("%s failed: %w", failure.URL, failure.Err)
	} else if err != nil {
		return tools.Result{}, err
	}
	defer resp.Body.Close()
	text, cut, err := readBody(env, resp, cmp.Or(args.MaxBytes, maxWebBytes))
	if err != nil {
		return tools.Result{}, fmt.Errorf("HTTP %s, but the body broke off: %w", resp.Status, err)
	}
	kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	final := resp.Request.URL.String()
	if asPage && isHTML(resp) {
		if text, err = markdown.ConvertString(text, converter.WithDomain(final), converter.WithContext(ctx)); err != nil {
			return tools.Result{}, fmt.Errorf("the page cannot be read (%w); try the tool http", err)
		}
		text = env.Redactor.String(text) // Entities and tags may have hidden a secret.
	}
	if short := tools.FirstChars(text, maxWebChars); short != text || cut {
		text, cut = short+"\n[Cut here; the response goes on.]", true
	}
	return tools.Result{
		Text: fmt.Sprintf("HTTP %s, %s, from %s\n\n%s", resp.Status, cmp.Or(kind, "no type"), final, text), Kind: KindWeb,
		Summary:  fmt.Sprintf("%s %s (%d)", req.Method, args.URL, resp.StatusCode),
		DataJSON: tools.ToJSON(tools.Data{"method": req.Method, "url": final, "status": resp.StatusCode, "truncated": cut}),
	}, nil
}

func isHTML(resp *http.Response) bool {
	kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	return kind == "text/html" || kind == "application/xhtml+xml"
}

// readBody returns a body masked and in UTF-8, and whether there was more.
func readBody(env tools.Env, resp *http.Response, limit int) (text string, cut bool, err error) {
	raw, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	if err != nil {
		return "", false, err
	}
	defer env.Account.Hold(4 * len(raw))()
	if cut = len(raw) > limit; cut {
		raw = raw[:tools.RuneStart(string(raw), limit)]
	}
	encoding, name, certain := charset.DetermineEncoding(raw, resp.Header.Get("Content-Type"))
	// The library reads 1,024 bytes, and answers windows-1252 if those are ASCII and name no charset.
	if guessed := name == "windows-1252" && utf8.Valid(raw); certain || isHTML(resp) && !guessed {
		if raw, err = encoding.NewDecoder().Bytes(raw); err != nil {
			return "", false, err
		}
	}
	if tools.IsBinary(raw) {
		return "[The body is not text. Download it with a command.]", false, nil
	}
	stream := env.Redactor.Stream()
	if text = stream.Write(string(raw)); !cut { // Or else the tail may be half of a secret.
		text += stream.Flush()
	}
	return text, cut, nil
}
