package screens

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
)

// Secrets are those on a page. Markup may split one and CSS may change its case,
// so each is kept folded, with its name.
type Secrets map[string]string

// FindSecrets searches all that a view holds of its page.
func FindSecrets(r *redact.Redactor, view *computerv1.View) Secrets {
	found := Secrets{}
	var names, values []string
	for _, node := range view.GetNodes() {
		names, values = append(names, node.GetName()), append(values, node.GetValue())
	}
	for _, pieces := range [][]string{view.GetTexts(), names, values} {
		joined, words := strings.Join(pieces, ""), strings.Fields(strings.Join(pieces, " "))
		found.search(r, joined)
		// A secret may have spaces of its own.
		for _, text := range []string{strings.Join(words, " "), strings.Map(visible, joined)} {
			found.search(r, text)
			found.search(r, strings.ToLower(text))
			found.search(r, strings.ToUpper(text))
		}
	}
	return found
}

var marker = regexp.MustCompile(`\[redacted:([^\[\]]*)\]`)

// search adds what masking takes out of a text.
func (s Secrets) search(r *redact.Redactor, text string) {
	if _, found := r.Find(text); !found {
		return
	}
	for _, text := range marker.Split(text, -1) { // A page may show markers of its own.
		masked := r.String(text)
		kept := marker.Split(masked, -1)
		for i, m := range marker.FindAllStringSubmatch(masked, -1) {
			text = strings.TrimPrefix(text, kept[i])
			end := len(text) - len(kept[i+1])
			if i+2 < len(kept) {
				least := min(redact.MinLength, len(text))
				end = least + strings.Index(text[least:], kept[i+1])
			}
			end = max(end, 0)
			if secret := fold(text[:end]); secret != "" {
				s[secret] = m[1]
			}
			text = text[end:]
		}
	}
}

// visible drops white space, and such characters as the soft hyphen.
func visible(r rune) rune {
	if unicode.IsSpace(r) || r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) {
		return -1
	}
	return r
}

func fold(text string) string {
	return strings.ReplaceAll(strings.ToLower(strings.ToUpper(strings.Map(visible, text))), "ß", "ss")
}

// Names lists them in order.
func (s Secrets) Names() []string { return slices.Compact(slices.Sorted(maps.Values(s))) }

// Mask puts a marker in each node that holds one of them, or a part of one.
func (s Secrets) Mask(nodes []*computerv1.Node) {
	if len(s) == 0 {
		return
	}
	var names, values, leaves []*string
	var above []*computerv1.Node
	ancestors := map[*string][]*computerv1.Node{}
	for i, node := range nodes {
		above = above[:min(len(above), int(node.GetDepth()))]
		if values = append(values, &node.Value); i+1 < len(nodes) && nodes[i+1].GetDepth() > node.GetDepth() {
			names, above = append(names, &node.Name), append(slices.Clip(above), node)
		} else {
			leaves, ancestors[&node.Name] = append(leaves, &node.Name), above
		}
	}
	s.across(values)
	s.across(names)
	// A link is named after what it holds, which may be only the start of a secret.
	for leaf, parts := range s.across(leaves) {
		for _, node := range ancestors[leaf] {
			parts.across([]*string{&node.Name})
		}
	}
}

// across masks texts as if they were one, and returns what it took from each.
func (s Secrets) across(texts []*string) map[*string]Secrets {
	folded := make([]string, len(texts))
	for i, text := range texts {
		folded[i] = fold(*text)
	}
	joined := strings.Join(folded, "")
	// covered holds a secret's name for each byte of joined that is part of one.
	covered := map[int]string{}
	for _, secret := range slices.Sorted(maps.Keys(s)) {
		for at := 0; ; at++ {
			i := strings.Index(joined[at:], secret)
			if i < 0 {
				break
			}
			at += i
			for j := range len(secret) {
				covered[at+j] = s[secret]
			}
		}
	}
	taken := map[*string]Secrets{}
	for i, at := 0, 0; i < len(texts) && len(covered) > 0; i++ {
		if parts := cover(texts[i], at, covered); len(parts) > 0 {
			taken[texts[i]] = parts
		}
		at += len(folded[i])
	}
	return taken
}

// cover masks a text that begins at an offset of covered.
func cover(text *string, at int, covered map[int]string) Secrets {
	var out, part strings.Builder
	var name string
	parts := Secrets{}
	end := func() {
		if part.Len() > 0 {
			parts[part.String()] = name
			out.WriteString("[redacted:" + name + "]")
			part.Reset()
		}
	}
	for _, r := range *text {
		folded := fold(string(r))
		if secret, hidden := covered[at]; hidden && (folded != "" || part.Len() > 0) {
			name = secret
			part.WriteString(folded)
		} else {
			end()
			out.WriteRune(r)
		}
		at += len(folded)
	}
	end()
	*text = out.String()
	return parts
}
