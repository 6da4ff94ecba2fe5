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

	"golang.org/x/text/encoding/htmlindex"

	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/internal/textfile"
)

const (
	maxInputBytes = 25 << 20
	maxFields     = 10_000
	formType      = "application/x-www-form-urlencoded"
)

var (
	// curl calls whatever it posts a form, so a body must look like one too.
	formStart   = regexp.MustCompile(`^[^<{\["=][^=]*=`)
	xmlEncoding = regexp.MustCompile(`^<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)`)
)

// Input returns JSON as it is, a form as an object, other text as a string, and
// nothing for other bytes. If a form has payloadField, the JSON in that field is
// the input. The names of the headers are in lower case.
func Input(headers map[string]string, body []byte, payloadField string) (string, error) {
	if coding := headers["content-encoding"]; coding != "" && !strings.EqualFold(coding, "identity") {
		return "", fault.New(fault.Validation, "the body has the Content-Encoding %.50q", coding).WithHint("send it uncompressed")
	}
	kind, params, _ := mime.ParseMediaType(headers["content-type"]) // Without a type, the body speaks for itself.
	if kind == "multipart/form-data" {
		fields, err := multipartFields(body, params["boundary"])
		if err != nil {
			return "", fault.New(fault.Validation, "the multipart form cannot be read: %v", err).
				WithHint("check the boundary in its Content-Type, and that it has at most %d parts", maxFields)
		}
		return encode(Flatten(fields))
	}
	charset := params["charset"]
	if declared := xmlEncoding.FindSubmatch(body); charset == "" && declared != nil {
		charset = string(declared[1])
	}
	text, isText := decode(body, charset)
	trimmed := bytes.TrimSpace(text)
	switch {
	case isText && (len(trimmed) == 0 || json.Valid(trimmed)):
		return string(trimmed), checkSize(len(trimmed))
	case kind == "application/json", strings.HasSuffix(kind, "+json"), kind == formType && bytes.HasPrefix(trimmed, []byte("{")):
		return "", notJSON("the body", text)
	case !isText:
		return "", nil
	case kind == formType && formStart.Match(trimmed):
		return formInput(string(trimmed), charset, payloadField)
	}
	return encode(string(text))
}

// decode returns text as UTF-8, and whether it is text at all. A byte order mark
// goes before the charset, and so does UTF-8, which senders often mislabel.
func decode(raw []byte, charset string) ([]byte, bool) {
	isText := func(text []byte, err error) bool {
		return err == nil && utf8.Valid(text) && bytes.IndexByte(text, 0) < 0
	}
	if text, err := textfile.Decode(raw); isText(text, err) {
		return text, true
	}
	encoding, err := htmlindex.Get(charset)
	if err != nil {
		return raw, false
	}
	text, err := encoding.NewDecoder().Bytes(raw)
	return text, isText(text, err)
}

func notJSON(what string, text []byte) error {
	cause := json.Unmarshal(text, new(json.RawMessage))
	if cause == nil {
		cause = errors.New("it is not UTF-8")
	}
	return fault.New(fault.Validation, "%s is not valid JSON: %v", what, cause).
		WithHint("correct it, or send it with another Content-Type, such as text/plain")
}

func formInput(text, charset, payloadField string) (string, error) {
	// Go refuses a bare semicolon, which in a form is an ordinary character.
	fields, err := url.ParseQuery(strings.ReplaceAll(text, ";", "%3B"))
	if err != nil {
		return "", fault.New(fault.Validation, "the form cannot be read: %v", err).
			WithHint("percent-encode its fields, or send it with another Content-Type, such as text/plain")
	}
	for _, values := range fields {
		for i, value := range values {
			decoded, _ := decode([]byte(value), charset)
			values[i] = string(decoded)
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
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Type")) // Most fields have none.
		text, _ := decode(value, params["charset"])
		fields.Add(part.FormName(), string(text))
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
