package browser

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	maxValueChars = 8 << 20
	maxPageHeight = 16_000
	maxPNG        = 48 << 20
)

// loadErrors words those of Chromium's errors whose names mislead.
var loadErrors = map[string]string{
	"net::ERR_INVALID_AUTH_CREDENTIALS": "the site asks for a user name and a password (HTTP 401); put the right ones in the address, as in https://user:password@host/",
}

func (b *Browser) navigate(ctx context.Context, t *tab, address string) error {
	scheme, _, _ := strings.Cut(strings.ToLower(address), ":")
	if scheme != "http" && scheme != "https" && scheme != "data" && address != "about:blank" {
		return fault.New(fault.Validation, "the browser does not go to addresses of that kind").WithHint("give an http: or https: address")
	}
	var result struct {
		ErrorText  string
		IsDownload bool
	}
	address = b.takeLogin(t, address)
	var before int
	b.locked(func() { before = b.begun })
	switch err := b.Call(ctx, t.session, "Page.navigate", args{"url": address}, &result); {
	case err != nil:
		return err
	case result.IsDownload:
		b.expectDownload(before)
	// An answer with an error status, or with no content, is still the site's answer.
	case result.ErrorText != "" && result.ErrorText != "net::ERR_HTTP_RESPONSE_CODE_FAILURE" && result.ErrorText != "net::ERR_ABORTED":
		b.locked(func() { b.expect(t.id, wait{soft: true}) })
		_ = b.settle(ctx, t, 0) // The error page must not come in the way of the next command.
		return failure("the page did not load: %s", cmp.Or(b.proxy.refusal(address), loadErrors[result.ErrorText], result.ErrorText))
	}
	return nil
}

// remote is a value in a page.
type remote struct {
	Type, ObjectID, Description, UnserializableValue string
	Value                                            json.RawMessage
	Preview                                          struct {
		Subtype    string
		Properties []struct{ Name, Value string }
	}
}

type thrown struct {
	Text      string
	Exception remote
}

type evaluated struct {
	Result           remote
	ExceptionDetails *thrown
}

func (e evaluated) failure() error {
	if e.ExceptionDetails == nil {
		return nil
	}
	return failure("the page's script threw: %s", e.ExceptionDetails.String())
}

func (t *thrown) String() string { return cmp.Or(t.Exception.String(), t.Text) }

// String is the value as a console shows it.
func (r remote) String() (text string) {
	if json.Unmarshal(r.Value, &text) == nil && r.Type == "string" {
		return text
	}
	var parts []string
	for _, p := range r.Preview.Properties {
		// Chromium cuts a long value, which could leave half a secret unmasked.
		if strings.Contains(p.Value, "…") {
			p.Value = "…"
		}
		if r.Preview.Subtype == "" {
			p.Value = p.Name + ": " + p.Value
		}
		parts = append(parts, p.Value)
	}
	switch {
	case parts != nil && r.Preview.Subtype == "":
		return "{" + strings.Join(parts, ", ") + "}"
	case r.Preview.Subtype == "array":
		return "[" + strings.Join(parts, ", ") + "]"
	}
	return cmp.Or(r.Description, string(r.Value), r.Type)
}

var toJSON = fmt.Sprintf(`async function () {
	const text = JSON.stringify(await this, (_, value) => (typeof value === "bigint" ? String(value) : value)) ?? "null";
	if (text.length > %[1]d) throw "its value is over the limit of %[1]d characters of JSON";
	return text;
}`, maxValueChars)

// evaluate returns JSON text. As in a console, await works at the top, and a name may be declared again.
func (b *Browser) evaluate(ctx context.Context, t *tab, expression string) (text string, err error) {
	var got evaluated
	err = b.Call(ctx, t.session, "Runtime.evaluate", args{"expression": b.asLiteral(ctx, t, expression), "replMode": true, "userGesture": true}, &got)
	if err = cmp.Or(err, got.failure()); err != nil {
		return "", err
	}
	if got.Result.ObjectID != "" {
		err = b.callOn(ctx, t.session, got.Result.ObjectID, toJSON, &text)
		return text, err
	} else if len(got.Result.Value) > maxValueChars {
		return "", fault.New(fault.LimitExceeded, "the value is over the limit of %d characters of JSON", maxValueChars)
	}
	switch odd := got.Result.UnserializableValue; {
	case got.Result.Type == "bigint": // A number of JSON's would lose digits.
		return `"` + strings.TrimSuffix(odd, "n") + `"`, nil
	case odd == "-0":
		return "0", nil
	}
	return cmp.Or(string(got.Result.Value), "null"), nil
}

// asLiteral puts what can be an object in parentheses, as it would otherwise be a block.
func (b *Browser) asLiteral(ctx context.Context, t *tab, expression string) string {
	if !strings.HasPrefix(strings.TrimSpace(expression), "{") {
		return expression
	}
	literal := "(" + strings.TrimRight(expression, "; \t\r\n") + "\n)"
	var compiled evaluated
	err := b.Call(ctx, t.session, "Runtime.compileScript", args{"expression": "async () => " + literal, "sourceURL": "", "persistScript": false}, &compiled)
	if err != nil || compiled.ExceptionDetails != nil {
		return expression
	}
	return literal
}

// callOn calls a function with an object as its this, and then lets the object go.
func (b *Browser) callOn(ctx context.Context, session, object, function string, result any, values ...any) error {
	defer b.Send(session, "Runtime.releaseObject", args{"objectId": object})
	arguments := []args{}
	for _, value := range values {
		arguments = append(arguments, args{"value": value})
	}
	var got evaluated
	err := b.Call(ctx, session, "Runtime.callFunctionOn", args{
		"objectId": object, "functionDeclaration": function, "arguments": arguments, "awaitPromise": true, "returnByValue": true,
	}, &got)
	if err = cmp.Or(err, got.failure()); err != nil {
		return err
	}
	return json.Unmarshal(got.Result.Value, result)
}

func (b *Browser) screenshot(ctx context.Context, t *tab, shot *computerv1.Screenshot) ([]byte, error) {
	options := args{"format": "png"}
	if shot.GetFullPage() {
		var metrics struct {
			CSSContentSize struct{ Width, Height float64 }
		}
		if err := b.Call(ctx, t.session, "Page.getLayoutMetrics", nil, &metrics); err != nil {
			return nil, err
		}
		size := metrics.CSSContentSize
		options["captureBeyondViewport"] = true
		options["clip"] = args{"x": 0, "y": 0, "width": min(size.Width, 2*maxWidth), "height": min(size.Height, maxPageHeight), "scale": 1}
	}
	var picture struct{ Data []byte }
	if err := b.Call(ctx, t.session, "Page.captureScreenshot", options, &picture); len(picture.Data) <= maxPNG {
		return picture.Data, err
	}
	return nil, fault.New(fault.LimitExceeded, "the picture is over %d MiB", maxPNG>>20).WithHint("leave out fullPage")
}
