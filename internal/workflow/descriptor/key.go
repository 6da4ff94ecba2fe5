package descriptor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
)

// MaxKeyBytes is the most that a key may hold once it is resolved.
const MaxKeyBytes = 1024

// A keyPart is literal text, or a path into the input with text as its fallback.
type keyPart struct{ path, text string }

var (
	placeholder = regexp.MustCompile(`^\$\{\s*input((?:\.[\pL_$][\pL\pN_$]*|\[\d+\])+)\s*(?:\?\?\s*(?:'([^'"\\]+)'|"([^'"\\]+)")\s*)?\}`)
	pathStep    = regexp.MustCompile(`\.([^.\[]+)|\[(\d+)\]`)
)

func parseKey(template string) ([]keyPart, error) {
	var parts []keyPart
	for {
		start := strings.Index(template, "${")
		if start < 0 {
			return append(parts, keyPart{text: template}), nil
		}
		m := placeholder.FindStringSubmatch(template[start:])
		if m == nil {
			return nil, fmt.Errorf("cannot read %s; write ${input.a.b[0]} or ${input.a ?? 'fallback'}, with no calls or other operators", quote(template[start:]))
		}
		parts = append(parts, keyPart{text: template[:start]}, keyPart{path: m[1], text: m[2] + m[3]})
		template = template[start+len(m[0]):]
	}
}

func checkTemplate(text string) error {
	_, err := parseKey(text)
	return err
}

// maxInputValues bounds the memory that a decoded input takes.
const maxInputValues = 2_000_000

// Input is a run's input. It is decoded at most once, however many keys, tags and conditions read it.
type Input struct {
	// Value has numbers as json.Number, so that long IDs do not round to the same key.
	Value func() (any, error)
}

// NewInput takes JSON text, of which the empty one is null.
func NewInput(text string) Input {
	return Input{sync.OnceValues(func() (value any, err error) {
		raw := bytes.TrimSpace([]byte(text))
		if len(raw) == 0 {
			return nil, nil
		}
		if jsonsize.Of(raw).Values > maxInputValues {
			return nil, fmt.Errorf("has over %d values", maxInputValues)
		}
		dec := json.NewDecoder(bytes.NewReader(raw))
		dec.UseNumber()
		if !json.Valid(raw) || dec.Decode(&value) != nil {
			return nil, errors.New("is not valid JSON")
		}
		return value, nil
	})}
}

// Resolve fills the template of a key or a tag. The empty template gives "". Errors
// are VALIDATION *fault.Error values, which never quote the input.
func (in Input) Resolve(template string) (string, error) {
	fail := func(format string, args ...any) *fault.Error {
		return fault.New(fault.Validation, "the key %s %s", quote(template), fmt.Sprintf(format, args...))
	}
	parts, err := parseKey(template)
	if err != nil {
		return "", fail("is not valid: %v", err)
	}
	var input any
	if len(parts) > 1 {
		if input, err = in.Value(); err != nil {
			return "", fail("needs the input, which %v", err)
		}
	}
	var key strings.Builder
	for _, part := range parts {
		if part.path == "" {
			key.WriteString(part.text)
			continue
		}
		switch value := lookUp(input, part.path).(type) {
		case nil:
			if part.text == "" {
				return "", fail("needs input%s, which is missing or null", part.path).
					WithHint("pass it in the input, or give a fallback: ${input%s ?? 'default'}", part.path)
			}
			key.WriteString(part.text)
		case string, bool:
			fmt.Fprint(&key, value)
		case json.Number:
			key.WriteString(plainNumber(value))
		default:
			return "", fail("needs input%s to be a string, number or boolean, not an object or list", part.path).
				WithHint("name a field inside it")
		}
		if key.Len() > MaxKeyBytes {
			break
		}
	}
	if key.Len() > MaxKeyBytes || key.Len() == 0 && template != "" || strings.Contains(key.String(), "\x00") {
		return "", fail("must come to between 1 and %d bytes, without NUL", MaxKeyBytes).WithHint("build it from a short id in the input")
	}
	return key.String(), nil
}

func lookUp(value any, path string) any {
	for _, step := range pathStep.FindAllStringSubmatch(path, -1) {
		if step[1] != "" {
			object, _ := value.(map[string]any)
			value = object[step[1]]
			continue
		}
		list, _ := value.([]any)
		i, err := strconv.Atoi(step[2])
		if err != nil || i >= len(list) {
			return nil
		}
		value = list[i]
	}
	return value
}

// A longer exponent would cost time and memory to write out.
var plainDecimal = regexp.MustCompile(`^-?\d+(\.\d+|(\.\d+)?[eE][-+]?\d{1,3})$`)

// plainNumber gives 7, 7.0 and 7e0 one spelling, and rounds nothing.
func plainNumber(n json.Number) string {
	if len(n) > MaxKeyBytes || !plainDecimal.MatchString(string(n)) {
		return string(n)
	}
	exact, _ := new(big.Rat).SetString(string(n)) // It matches the pattern.
	places, _ := exact.FloatPrec()
	return exact.FloatString(places)
}
