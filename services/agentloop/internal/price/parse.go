package price

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// Far above any real table, and small enough for a recursive parser.
const maxFileBytes = 256 << 10

type parser struct {
	file     string
	text     []byte
	problems []error
}

func parse(file string, raw []byte) (map[string]Rate, error) {
	if len(raw) > maxFileBytes {
		return nil, fmt.Errorf("%s: a price table may have at most %d KiB", file, maxFileBytes>>10)
	}
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	text = textfile.LF(text)
	// The line break ends a comment on the last line.
	root, err := hujson.Parse(append(text, '\n'))
	if err != nil {
		return nil, fmt.Errorf("%s: %s", file, strings.TrimPrefix(err.Error(), "hujson: "))
	}
	p := &parser{file: file, text: text}
	top := p.object(&root, []string{"version", "models"})
	if v := top["version"]; v != nil && literal(v) != "1" {
		p.fail(v, `"version" must be written as 1, the only one that this Trestle reads`)
	}
	rates := map[string]Rate{}
	if len(p.problems) == 0 {
		models := p.object(top["models"], nil)
		for _, name := range slices.Sorted(maps.Keys(models)) {
			rates[name] = p.rate(models[name])
		}
	}
	return rates, errors.Join(p.problems...)
}

func (p *parser) rate(v *hujson.Value) Rate {
	fields := p.object(v, []string{"input", "output"}, "cacheRead", "cacheWrite", "contextWindow", "longContext")
	rate := p.prices(fields)
	rate.Window = p.tokens(fields["contextWindow"], "a context window")
	if fields["longContext"] != nil {
		fields = p.object(fields["longContext"], []string{"above", "input", "output"}, "cacheRead", "cacheWrite")
		long := p.prices(fields)
		rate.Long = LongRate{
			Above: p.tokens(fields["above"], `"above"`),
			Input: long.Input, Output: long.Output, CacheRead: long.CacheRead, CacheWrite: long.CacheWrite,
		}
	}
	return rate
}

func (p *parser) prices(fields map[string]*hujson.Value) Rate {
	input := p.dollars(fields["input"], 0)
	return Rate{
		Input: input, Output: p.dollars(fields["output"], 0),
		CacheRead: p.dollars(fields["cacheRead"], input), CacheWrite: p.dollars(fields["cacheWrite"], input),
	}
}

func (p *parser) fail(at *hujson.Value, format string, args ...any) {
	line := 1 + bytes.Count(p.text[:at.StartOffset], []byte("\n"))
	p.problems = append(p.problems, fmt.Errorf("%s:%d: %s", p.file, line, fmt.Sprintf(format, args...)))
}

// object returns v's members. With nothing required, they are models: any key
// goes, and is put in lower case.
func (p *parser) object(v *hujson.Value, required []string, optional ...string) map[string]*hujson.Value {
	object, ok := v.Value.(*hujson.Object)
	if !ok {
		p.fail(v, "expected an object")
		return nil
	}
	known, members := slices.Concat(required, optional), map[string]*hujson.Value{}
	for i := range object.Members {
		member := &object.Members[i]
		key := member.Name.Value.(hujson.Literal).String()
		if required == nil {
			key = strings.ToLower(key)
		} else if !slices.Contains(known, key) {
			p.fail(&member.Name, "unknown key %.80q; expected %s", key, strings.Join(known, ", "))
		}
		if members[key] != nil {
			p.fail(&member.Name, "%.80q is set twice", key)
		}
		members[key] = &member.Value
	}
	for _, key := range required {
		if members[key] == nil {
			p.fail(v, "%q is missing", key)
		}
	}
	return members
}

func (p *parser) dollars(v *hujson.Value, otherwise float64) float64 {
	if v == nil {
		return otherwise
	}
	dollars, err := strconv.ParseFloat(literal(v), 64)
	if err != nil || dollars < 0 || dollars > 1e6 {
		p.fail(v, "a price must be a number from 0 to 1000000")
	}
	return dollars
}

func (p *parser) tokens(v *hujson.Value, what string) int {
	if v == nil {
		return 0
	}
	tokens, err := strconv.Atoi(literal(v))
	if err != nil || tokens < 1000 || tokens > 10_000_000 {
		p.fail(v, "%s must be a whole number from 1000 to 10000000", what)
	}
	return tokens
}

// literal returns a scalar's JSON text, or "".
func literal(v *hujson.Value) string {
	text, _ := v.Value.(hujson.Literal)
	return string(text)
}
