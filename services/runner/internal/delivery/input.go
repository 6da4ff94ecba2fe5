// Package delivery turns the body of a webhook delivery into a run's input.
// JSON is passed on as text, so its numbers and the order of its keys stay.
package delivery

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

const (
	maxInputBytes = 25 << 20
	maxFields     = 10_000
	formType      = "application/x-www-form-urlencoded"
)

var (
	// Some senders put a charset in Content-Encoding, so only these count.
	compression = regexp.MustCompile(`(?i)\b(gzip|deflate|br|zstd|compress|bzip2|xz|lz4|snappy)\b`)
	// curl calls whatever it posts a form. Markup is none, and nor is text in which
	// a field's name would have a raw space or a stray percent sign.
	notAForm = regexp.MustCompile(`^<|(^|&)[^=&]*(\s|%[[:xdigit:]]?([^[:xdigit:]]|$))`)
	// Go refuses a semicolon and a stray percent sign, which browsers take as they are.
	formSymbol = regexp.MustCompile(`;|%([[:xdigit:]]{2})?`)
)

// Input returns JSON as it is, a form as an object, other text as a string, and
// nothing for other bytes. If a form has payloadField, the JSON in that field is
// the input. The names of the headers are in lower case.
func Input(headers map[string]string, body []byte, payloadField string) (string, error) {
	contentType := headers["content-type"]
	kind, params, _ := mime.ParseMediaType(contentType) // Without a type, the body speaks for itself.
	text, err := textfile.Decode(body)
	if err != nil {
		return "", err
	}
	if coding := headers["content-encoding"]; compression.MatchString(coding) && !isText(text) {
		return "", fault.New(fault.Validation, "the body has the Content-Encoding %.50q", coding).WithHint("send it uncompressed")
	}
	if params["charset"] != "" || kind == "" || kind == formType || strings.HasPrefix(kind, "text/") || strings.HasSuffix(kind, "xml") {
		text = toUTF8(text, contentType)
	}
	trimmed := bytes.TrimSpace(text)
	switch {
	case isText(text) && (len(trimmed) == 0 || json.Valid(trimmed)):
		return string(trimmed), checkSize(len(trimmed))
	case kind == "application/json", strings.HasSuffix(kind, "+json"), kind == formType && bytes.HasPrefix(trimmed, []byte("{")):
		return "", notJSON("the body", text)
	case kind == "multipart/form-data":
		fields, err := multipartFields(body, params["boundary"])
		if err != nil {
			return "", fault.New(fault.Validation, "the multipart form cannot be read: %v", err).
				WithHint("check the boundary in its Content-Type, and that it has at most %d parts", maxFields)
		}
		return encode(Flatten(fields))
	case !isText(text):
		return "", nil
	case kind == formType && !notAForm.Match(trimmed):
		return formInput(string(trimmed), contentType, payloadField)
	}
	return encode(string(text))
}

func isText(text []byte) bool { return utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 }

// toUTF8 decodes text as a browser does. It leaves alone what is UTF-8 already,
// which the library, judging by the first 1,024 bytes, could take for Latin-1.
func toUTF8(raw []byte, contentType string) []byte {
	if isText(raw) {
		return raw
	}
	encoding, _, _ := charset.DetermineEncoding(raw, contentType)
	text, _ := encoding.NewDecoder().Bytes(raw) // A decoder replaces what it cannot read, and never fails.
	return text
}

func notJSON(what string, text []byte) error {
	cause := json.Unmarshal(text, new(json.RawMessage))
	if cause == nil {
		cause = errors.New("it is not UTF-8")
	}
	return fault.New(fault.Validation, "%s is not valid JSON: %v", what, cause).
		WithHint("correct it, or send it with another Content-Type, such as text/plain")
}

func formInput(text, contentType, payloadField string) (string, error) {
	fields, err := url.ParseQuery(formSymbol.ReplaceAllStringFunc(text, func(symbol string) string {
		if len(symbol) == 1 {
			return url.QueryEscape(symbol)
		}
		return symbol
	}))
	if err != nil {
		return "", fault.New(fault.Validation, "the form cannot be read: %v", err).
			WithHint("send at most %d fields, or use another Content-Type, such as text/plain", maxFields)
	}
	for _, values := range fields {
		for i, value := range values {
			if !utf8.ValidString(value) {
				values[i] = string(toUTF8([]byte(value), contentType))
			}
		}
	}
	if payloadField == "" || !fields.Has(payloadField) {
		return encode(Flatten(fields))
	}
	payload := []byte(fields.Get(payloadField))
	if !json.Valid(payload) || !utf8.Valid(payload) {
		return "", notJSON("the form's "+payloadField, payload)
	}
	return string(payload), checkSize(len(payload))
}

// multipartFields leaves out the files, which a program reads from the raw body.
func multipartFields(body []byte, boundary string) (url.Values, error) {
	fields, parts := url.Values{}, multipart.NewReader(bytes.NewReader(body), boundary)
	for range maxFields + 1 {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF means that the form is cut short.
			return fields, nil
		}
		if err != nil {
			return nil, err
		}
		if part.FileName() != "" {
			continue
		}
		value, err := io.ReadAll(part)
		if err != nil {
			return nil, err
		}
		fields.Add(part.FormName(), string(toUTF8(value, part.Header.Get("Content-Type"))))
	}
	return nil, errors.New("it has too many parts")
}

// Flatten makes an object of a form or a query, with a list only for a name that is repeated.
func Flatten(values url.Values) map[string]any {
	flat := map[string]any{}
	for name, all := range values {
		flat[name] = all
		if len(all) == 1 {
			flat[name] = all[0]
		}
	}
	return flat
}

func encode(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // Which would multiply the size of XML.
	if err := encoder.Encode(value); err != nil {
		return "", err
	}
	input := strings.TrimSuffix(text.String(), "\n")
	return input, checkSize(len(input))
}

func checkSize(size int) error {
	if size <= maxInputBytes {
		return nil
	}
	return fault.New(fault.LimitExceeded, "the body is over 25 MiB once it is written as JSON").WithHint("send a link to the data instead")
}
