package live

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// longWord matches what is long enough to be a token, in the alphabets of hex, base64 and UUIDs.
var longWord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Za-z0-9+/=_-]{20,}`) })

var (
	uuid = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}`) })
	// camelCase matches names such as S3Client and useOAuth2Login.
	camelCase = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([a-z]{2,}\d*)?(([A-Z]\d+[a-z]?)?[A-Z]{1,4}[a-z]{3,}\d*)+$`)
	})
)

func inToken(c rune) bool {
	return c < unicode.MaxASCII && (unicode.IsLetter(c) || unicode.IsDigit(c) || isSeparator(c))
}

func isSeparator(c rune) bool { return strings.ContainsRune("+/=_-", c) }

// hideTokens puts "…" in place of the words that look random. It is a guess, which a password defeats.
func hideTokens(text string) string {
	return longWord().ReplaceAllStringFunc(text, func(word string) string {
		if uuid().MatchString(word) {
			return "…"
		}
		if !slices.ContainsFunc(strings.FieldsFunc(word, isSeparator), isOdd) {
			return word
		}
		const window = 20
		// A name or a path before a token must not make the whole look plain.
		for start := 0; start+window <= len(word); start++ {
			if looksRandom(word[start : start+window]) {
				return "…"
			}
		}
		return word
	})
}

// isOdd reports whether a part between separators is unlike those of paths and versions, such as e2e, oauth2 or v1beta1.
func isOdd(part string) bool {
	if part != strings.ToLower(part) && part != strings.ToUpper(part) {
		return !camelCase().MatchString(part)
	}
	if len(part) >= 8 && strings.Trim(part, "0123456789abcdefABCDEF") == "" {
		return changes(part) > 0
	}
	return changes(part) > 3 || changes(part) == 3 && len(part) < 6
}

func looksRandom(part string) bool {
	const enough = 6
	return changes(part) >= enough && strings.ContainsAny(part, "0123456789")
}

// changes counts those between digits, small letters and capitals, which names have few of.
func changes(part string) (n int) {
	for i := 1; i < len(part); i++ {
		before, c := rune(part[i-1]), rune(part[i])
		if unicode.IsDigit(before) && unicode.IsLetter(c) || unicode.IsLetter(before) && unicode.IsDigit(c) || unicode.IsLower(before) && unicode.IsUpper(c) {
			n++
		}
	}
	return n
}
