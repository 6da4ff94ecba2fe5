package live

import (
	"regexp"
	"strings"
	"sync"
	"unicode"
)

// longWord matches what is long enough to be a token, in the alphabets of hex, base64 and UUIDs.
var longWord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Za-z0-9+/=_-]{20,}`) })

func inToken(c rune) bool {
	return c < unicode.MaxASCII && (unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune("+/=_-", c))
}

// hideTokens puts "…" in place of the words that look random. It is a guess, which a password defeats.
func hideTokens(text string) string {
	return longWord().ReplaceAllStringFunc(text, func(word string) string {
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

// looksRandom counts the changes between digits, small letters and capitals, which names have few of.
func looksRandom(part string) bool {
	const enough = 6
	changes := 0
	for i := 1; i < len(part); i++ {
		before, c := rune(part[i-1]), rune(part[i])
		if unicode.IsDigit(before) && unicode.IsLetter(c) || unicode.IsLetter(before) && unicode.IsDigit(c) || unicode.IsLower(before) && unicode.IsUpper(c) {
			changes++
		}
	}
	return changes >= enough && strings.ContainsAny(part, "0123456789")
}
