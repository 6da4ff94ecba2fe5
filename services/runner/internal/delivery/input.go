// Package delivery turns the body of a webhook delivery into a run's input.
// JSON is passed on as text, so its numbers and the order of its keys stay.
package delivery

import (
	"bytes"
	"cmp"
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
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/trestle-run/trestle/internal/platform/fault"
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
	kind, params, _ := mime.ParseMediaType(headers["content-type"]) // Without a type, the body speaks for itself.
	text := bytes.TrimPrefix(toUTF8(body, params["charset"]), []byte("\uFEFF"))
	if coding := headers["content-encoding"]; compression.MatchString(coding) && !isText(text) {
		return "", fault.New(fault.Validation, "the body has the Content-Encoding %.50q", coding).WithHint("send it uncompressed")
	}
	trimmed := bytes.TrimSpace(text)
	switch {
	case isText(text) && (len(trimmed) == 0 || json.Valid(trimmed)):
		return string(trimmed), checkSize(len(trimmed))
	case kind == "application/json", strings.HasSuffix(kind, "+json"), kind == formType && bytes.HasPrefix(trimmed, []byte("{")):
		return "", notJSON("the body", text)
	case kind == "multipart/form-data":
		fields, err := multipartFields(body, params["boundary"], params["charset"])
		if err != nil {
			return "", fault.New(fault.Validation, "the multipart form cannot be read: %v", err).
				WithHint("check the boundary in its Content-Type, and that it has at most %d parts", maxFields)
		}
		return encodeFields(fields)
	case !isText(text):
		return "", nil
	case kind == formType && !notAForm.Match(trimmed):
		return formInput(string(trimmed), params["charset"], payloadField)
	}
	return encode(string(text))
}

func isText(text []byte) bool { return utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 }

// toUTF8 decodes raw from the charset that its sender names. It returns raw as
// it is if that is UTF-8 already, or is not valid in that charset.
func toUTF8(raw []byte, label string) []byte {
	encoding, _ := charset.Lookup(label)
	if encoding == nil || isText(raw) {
		return raw
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.NewDecoder()), raw) // "utf-16" leaves the byte order to the mark.
	if err != nil || bytes.ContainsRune(text, '\uFFFD') {                            // Which a decoder writes for what it cannot read.
		return raw
	}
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

func formInput(text, label, payloadField string) (string, error) {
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
			values[i] = string(toUTF8([]byte(value), label))
		}
	}
	if payloadField == "" || !fields.Has(payloadField) {
		return encodeFields(fields)
	}
	payload := []byte(fields.Get(payloadField))
	if !json.Valid(payload) || !utf8.Valid(payload) {
		return "", notJSON("the form's "+payloadField, payload)
	}
	return string(payload), checkSize(len(payload))
}

// multipartFields leaves out the files, which a program reads from the raw body.
func multipartFields(body []byte, boundary, label string) (url.Values, error) {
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
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Type")) // Most parts have none.
		fields.Add(part.FormName(), string(toUTF8(value, cmp.Or(params["charset"], label))))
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

// encodeFields refuses bytes that JSON would replace without a word.
func encodeFields(fields url.Values) (string, error) {
	for name, values := range fields {
		if !utf8.ValidString(name + " " + strings.Join(values, " ")) {
			return "", fault.New(fault.Validation, "the form's field %.50q is not UTF-8", name).
				WithHint("send it as UTF-8, or name its charset in the Content-Type")
		}
	}
	return encode(Flatten(fields))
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
