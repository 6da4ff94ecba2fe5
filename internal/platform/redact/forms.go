package redact

import (
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Shorter derived patterns would hide braces, host names and ordinary words.
const (
	minDerived = 8  // an encoding, a line, a JSON value, a part that mixes letters and digits
	minPart    = 16 // any other part of a compound secret
)

// Forms returns the texts that would give value away. It may repeat some.
func Forms(value string) []string {
	var patterns []string
	for _, whole := range append([]string{value}, inner(value)...) {
		for _, v := range slices.Compact([]string{whole, strings.TrimSpace(whole)}) {
			if utf8.RuneCountInString(v) < MinLength {
				continue
			}
			patterns = append(patterns, escaped(v)...)
			patterns = append(patterns, encoded(v)...)
			patterns = append(patterns, rejoined(v)...)
		}
		// The keys and punctuation of a JSON secret are not secret.
		if !isDocument(whole) {
			for _, piece := range pieces(whole) {
				patterns = append(patterns, escaped(piece)...)
			}
		}
	}
	return patterns
}

func isDocument(value string) bool {
	return strings.ContainsAny(value, "{[") && json.Valid([]byte(value))
}

// inner returns the secrets that a program would decode from value.
func inner(value string) []string {
	var found []string
	decoder := json.NewDecoder(strings.NewReader(value))
	decoder.UseNumber()
	var document any
	if json.Valid([]byte(value)) && decoder.Decode(&document) == nil {
		found = jsonValues("", document)
	}
	// A private key is often stored on one line, with \n for its breaks.
	var unescaped string
	if json.Unmarshal([]byte(`"`+value+`"`), &unescaped) == nil && unescaped != value {
		found = append(found, unescaped)
	}
	if address, err := url.Parse(strings.TrimSpace(value)); err == nil {
		if password, _ := address.User.Password(); len(password) >= minDerived {
			found = append(found, password)
		}
	}
	return found
}

func jsonValues(key string, value any) (found []string) {
	switch v := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			found = append(found, jsonValues(strings.ToLower(key), v[key])...)
		}
	case []any:
		for _, item := range v {
			found = append(found, jsonValues(key, item)...)
		}
	case json.Number:
		return jsonValues(key, v.String())
	case string:
		sensitive := slices.ContainsFunc([]string{"password", "pass", "secret", "token", "key"},
			func(word string) bool { return strings.HasSuffix(key, word) })
		if sensitive || len(v) >= minDerived {
			return []string{v}
		}
	}
	return found
}

func lines(value string) []string {
	return strings.FieldsFunc(value, func(c rune) bool { return c == '\n' || c == '\r' })
}

// rejoined returns a multi-line value with other line breaks, which also
// covers the lines that are too short to mask alone.
func rejoined(value string) (patterns []string) {
	rows := lines(value)
	if len(rows) < 2 {
		return nil
	}
	for _, separator := range []string{"\n", "\r\n", " ", "", `\n`} {
		patterns = append(patterns, strings.Join(rows, separator))
	}
	patterns = append(patterns, strings.Join(strings.Fields(value), " "))
	return slices.DeleteFunc(patterns, func(p string) bool { return len(p) < MinLength })
}

// pieces returns the lines of value, and the parts of them that look like tokens.
func pieces(value string) (found []string) {
	for _, line := range lines(value) {
		line = strings.TrimSpace(line)
		armour := strings.HasPrefix(line, "-----") && strings.HasSuffix(line, "-----")
		if len(line) < minDerived || armour {
			continue
		}
		found = append(found, line)
		// A slash or a dot may divide a secret, or belong to one part of it.
		const separators = " \t=:;,@&?|\"'"
		for _, set := range []string{separators, separators + "/", separators + "/."} {
			for part := range strings.FieldsFuncSeq(line, func(c rune) bool { return strings.ContainsRune(set, c) }) {
				mixed := strings.ContainsFunc(part, unicode.IsDigit) && strings.ContainsFunc(part, unicode.IsLetter)
				if len(part) >= minPart || mixed && len(part) >= minDerived {
					found = append(found, part)
				}
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
