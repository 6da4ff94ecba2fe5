package skill

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Limits on what a SKILL.md puts in the catalog.
const (
	// MaxDescriptionChars is where a description is cut. The Agent Skills format allows as many.
	MaxDescriptionChars = 1024
	maxNameBytes        = 500
	maxFrontMatterBytes = 64 << 10
)

type document struct{ name, description, body string }

func readDocument(fsys fs.FS, file string) (document, error) {
	text, err := readText(fsys, file)
	if err != nil {
		return document{}, err
	}
	doc, err := parse(text)
	if err != nil {
		return document{}, fault.New(fault.Validation, "%s: %v", file, err)
	}
	return doc, nil
}

var (
	opening = regexp.MustCompile(`\A[\s\x{FEFF}]*---[ \t]*(?:\n|\z)`)
	closing = regexp.MustCompile(`(?m)^(?:---|\.\.\.)[ \t]*$`)
	// Front matter under a comment or a code fence, or whose dashes an editor has changed.
	astray = regexp.MustCompile(`(?i)\A(?:\s|<!--(?s:.*?)-->|\x60{3}\w*)*\p{Pd}+[ \t]*\n\s*(?:name|description)[ \t]*:`)
)

func parse(text string) (document, error) {
	if strings.TrimSpace(text) == "" {
		return document{}, errors.New("is empty; write the skill's instructions in it")
	}
	doc := document{body: text}
	if start := opening.FindString(text); start != "" {
		rest := text[len(start):]
		end := closing.FindStringIndex(rest)
		if end == nil {
			return document{}, errors.New(`the front matter is not closed; end it with a line of "---" that is not indented`)
		}
		if end[0] > maxFrontMatterBytes {
			return document{}, fmt.Errorf("the front matter is over %d KiB; move text into the body", maxFrontMatterBytes>>10)
		}
		front := rest[:end[0]]
		name, nameErr := field(front, "name")
		description, err := field(front, "description")
		if err := cmp.Or(nameErr, err); err != nil {
			return document{}, err
		}
		doc = document{oneLine(name), oneLine(description), rest[end[1]:]}
	} else if astray.MatchString(text) {
		return document{}, errors.New(`the front matter would be read as prose; make the first line "---", with three plain hyphens, and remove what is above it`)
	}
	if len(doc.name) > maxNameBytes {
		return document{}, fmt.Errorf("the name is over %d bytes; shorten it", maxNameBytes)
	}
	doc.body = strings.TrimLeft(doc.body, "\n")
	if doc.description == "" {
		doc.description = firstProse(doc.body)
	}
	if chars := []rune(doc.description); len(chars) > MaxDescriptionChars {
		doc.description = string(chars[:MaxDescriptionChars-1]) + "…"
	}
	return doc, nil
}

// field returns the text of one top-level key. Authors write front matter as
// prose rather than as YAML, so where YAML rejects the key's lines, or would
// drop part of them, those lines count as written. Other keys cannot spoil it.
func field(front, key string) (string, error) {
	entries := entriesOf(front, key)
	if len(entries) > 1 {
		return "", fmt.Errorf("the front matter sets %q twice; keep one", key)
	}
	value := yamlValue(front, key)
	if len(entries) == 1 {
		if value == nil {
			value = yamlValue(key+": "+entries[0], key)
		}
		written := strings.TrimSpace(entries[0])
		if value == nil || value.Style&yaml.FlowStyle != 0 || value.Kind == yaml.MappingNode || cutShort(value, written) {
			return written, nil
		}
	}
	switch {
	case value == nil || value.Tag == "!!null":
		return "", nil
	case value.Kind != yaml.ScalarNode:
		return "", fmt.Errorf("%q in the front matter must be text, not a list or map", key)
	}
	return value.Value, nil
}

var hashWord = regexp.MustCompile(`^[^#]*\s#\S`)

// cutShort reports whether YAML took prose such as "see #12" for a comment.
func cutShort(value *yaml.Node, written string) bool {
	return value.Kind == yaml.ScalarNode && value.Style == 0 && hashWord.MatchString(written)
}

// entriesOf returns what follows each unindented "key:", up to the next key.
func entriesOf(front, key string) []string {
	var entries []string
	var entry strings.Builder
	inside := false
	for line := range strings.Lines(front + "\nend:") {
		if strings.HasPrefix(line, "#") {
			continue
		}
		name, rest, hasColon := strings.Cut(line, ":")
		name = strings.TrimRight(name, " \t")
		if hasColon && !strings.ContainsAny(name, " \t") {
			if inside {
				entries = append(entries, entry.String())
			}
			entry.Reset()
			inside, line = strings.EqualFold(name, key), rest
		}
		entry.WriteString(line)
	}
	return entries
}

// yamlValue returns key's value, or nil if text is not a YAML map that has it.
func yamlValue(text, key string) *yaml.Node {
	var doc yaml.Node
	if yaml.Unmarshal([]byte(text), &doc) != nil || len(doc.Content) == 0 || doc.Content[0].Kind != yaml.MappingNode {
		return nil
	}
	pairs := doc.Content[0].Content
	for i := 0; i+1 < len(pairs); i += 2 {
		if strings.EqualFold(pairs[i].Value, key) {
			return cmp.Or(pairs[i+1].Alias, pairs[i+1])
		}
	}
	return nil
}

// firstProse returns the first line that is not a heading, rule, comment or code.
func firstProse(body string) string {
	until := ""
	for line := range strings.Lines(body) {
		switch line = strings.TrimSpace(line); {
		case until != "":
			if strings.Contains(line, until) {
				until = ""
			}
		case strings.HasPrefix(line, "```"), strings.HasPrefix(line, "~~~"):
			until = line[:3]
		case strings.HasPrefix(line, "<!--"):
			if !strings.Contains(line, "-->") {
				until = "-->"
			}
		case strings.Trim(line, "-=*_ ") != "" && line[0] != '#':
			return oneLine(line)
		}
	}
	return ""
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
