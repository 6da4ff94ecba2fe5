package descriptor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"unicode/utf8"

	"github.com/tailscale/hujson"

	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// Limits on one descriptor.
const (
	MaxBytes  = 4 << 20
	maxDepth  = 64
	maxValues = 50_000
)

// Parse reads a workflow.jsonc or workflow.json. Its error is always Problems,
// which name file.
func Parse(file string, raw []byte) (*Descriptor, error) {
	return (&report{file: file}).parse(raw)
}

// ParseStored is Parse for the descriptor of a built package, which a rule that
// is newer than the package must not shut out.
func ParseStored(file string, raw []byte) (*Descriptor, error) {
	return (&report{file: file, stored: true}).parse(raw)
}

func (r *report) parse(raw []byte) (*Descriptor, error) {
	if len(raw) > MaxBytes {
		r.tooLarge()
		return nil, r.err()
	}
	if !r.decode(raw) || !r.checkEncoding() || !r.checkShape() {
		return nil, r.err()
	}
	// hujson wants a last line comment to end in a newline.
	value, err := hujson.Parse(append(bytes.Clone(r.text), '\n'))
	if err != nil {
		r.syntaxError(err)
		return nil, r.err()
	}
	root := &node{}
	r.fill(root, value)
	return r.finish(root)
}

// finish checks root and turns it into a Descriptor.
func (r *report) finish(root *node) (*Descriptor, error) {
	r.checkSchema(root)
	r.checkRules(root)
	if err := r.err(); err != nil {
		return nil, err
	}
	var text bytes.Buffer
	root.writeJSON(&text)
	d := &Descriptor{}
	if err := json.Unmarshal(text.Bytes(), d); err != nil {
		r.atValue(root, "%v", err)
		return nil, r.err()
	}
	d.fillDefaults()
	// Defaults add to the text, and the stored form must parse again.
	stored := &report{text: d.JSON()}
	if len(stored.text) > MaxBytes || !stored.checkShape() {
		r.tooLarge()
		return nil, r.err()
	}
	return d, nil
}

func (r *report) tooLarge() {
	r.at(0, "", `the descriptor is over %d MiB or %d values; ship large data through "files"`, MaxBytes>>20, maxValues)
}

func (r *report) decode(raw []byte) bool {
	text, err := textfile.Decode(raw)
	if err != nil {
		r.at(0, "", "cannot be read as text (%v); save it as UTF-8", err)
		return false
	}
	r.text = textfile.LF(text)
	return true
}

func (r *report) checkEncoding() bool {
	for i := 0; i < len(r.text); {
		c, size := utf8.DecodeRune(r.text[i:])
		if c == 0 || c == utf8.RuneError && size == 1 {
			r.at(i, "", "this is not UTF-8 text; save the file as UTF-8")
			return false
		}
		i += size
	}
	return true
}

// checkShape bounds depth and size before the recursive parser sees the text.
func (r *report) checkShape() bool {
	switch size := jsonsize.Of(r.text); {
	case size.Depth > maxDepth:
		r.at(size.DeepestAt, "", "is nested more than %d deep", maxDepth)
	case size.Values > maxValues:
		r.tooLarge()
	default:
		return true
	}
	return false
}

// syntaxError restates an error of hujson, whose position is only in its text.
func (r *report) syntaxError(err error) {
	line, column, offset := 1, 1, 0
	_, _ = fmt.Sscanf(err.Error(), "hujson: line %d, column %d", &line, &column)
	for text := range bytes.Lines(r.text) {
		if line--; line == 0 {
			break
		}
		offset += len(text)
	}
	offset = min(offset+column-1, len(r.text))
	message := errors.Unwrap(err).Error()
	rest := r.text[offset:]
	first, _ := utf8.DecodeRune(rest)
	switch {
	case len(bytes.TrimSpace(r.text)) == 0:
		message = `the file is empty; start with {"slug": "my-workflow", "triggers": [{"kind": "manual"}]}`
	case errors.Is(err, io.ErrUnexpectedEOF):
		message = "the file ends too early; close every string, comment, { and ["
	case bytes.HasPrefix([]byte(message), []byte("invalid literal")):
		word, _, _ := bytes.Cut(rest, []byte("\n"))
		message = fmt.Sprintf(`cannot read %s; put keys and text in double quotes, on one line, with \ written as \\`, quote(string(word)))
	case first == '\'' || first == '“' || first == '‘':
		message = fmt.Sprintf(`found %c where JSON needs a plain double quote (")`, first)
	}
	r.at(offset, "", "not valid JSON: %s", message)
}

// fill copies v into n, which is in its parent already so that it has a path.
func (r *report) fill(n *node, v hujson.Value) {
	n.offset = v.StartOffset
	switch v := v.Value.(type) {
	case *hujson.Object:
		n.kind = '{'
		for _, member := range v.Members {
			child := &node{}
			n.adopt(r, member.Name.Value.(hujson.Literal).String(), member.Name.StartOffset, child)
			r.fill(child, member.Value)
		}
	case *hujson.Array:
		n.kind = '['
		for i, element := range v.Elements {
			child := &node{}
			n.adopt(r, strconv.Itoa(i), element.StartOffset, child)
			r.fill(child, element)
		}
	case hujson.Literal:
		switch v.Kind() {
		case '"':
			n.scalar = v.String()
		case '0':
			n.setNumber(r, string(v))
		case 't', 'f':
			n.scalar = v.Bool()
		}
	}
}
