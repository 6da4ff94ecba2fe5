// Package keys reads key combinations as people and models write them.
package keys

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Key is one key, as a browser and an X server know it.
type Key struct {
	// Name is the DOM's key, and Code its code.
	Name, Code string
	// KeyCode is the DOM's legacy number.
	KeyCode int
	Keysym  uint32
	// Text is what it types, if anything.
	Text string
	// Modifier is its bit in the DevTools protocol, or 0.
	Modifier int
}

// The keys that others name.
var (
	Shift = Key{"Shift", "ShiftLeft", 16, 0xffe1, "", 8}
	Enter = Key{"Enter", "Enter", 13, 0xff0d, "\r", 0}
	tab   = Key{"Tab", "Tab", 9, 0xff09, "", 0}
)

// named is keyed by the spellings of each, in lower case and with spaces between.
var named = map[string]Key{
	"shift":                      Shift,
	"enter return":               Enter,
	"tab":                        tab,
	"control ctrl controlormeta": {"Control", "ControlLeft", 17, 0xffe3, "", 2},
	"alt option":                 {"Alt", "AltLeft", 18, 0xffe9, "", 1},
	"meta cmd command super win": {"Meta", "MetaLeft", 91, 0xffeb, "", 4},
	"escape esc":                 {"Escape", "Escape", 27, 0xff1b, "", 0},
	"backspace":                  {"Backspace", "Backspace", 8, 0xff08, "", 0},
	"delete del":                 {"Delete", "Delete", 46, 0xffff, "", 0},
	"insert":                     {"Insert", "Insert", 45, 0xff63, "", 0},
	"home":                       {"Home", "Home", 36, 0xff50, "", 0},
	"end":                        {"End", "End", 35, 0xff57, "", 0},
	"pageup pgup":                {"PageUp", "PageUp", 33, 0xff55, "", 0},
	"pagedown pgdn":              {"PageDown", "PageDown", 34, 0xff56, "", 0},
	"arrowleft left":             {"ArrowLeft", "ArrowLeft", 37, 0xff51, "", 0},
	"arrowup up":                 {"ArrowUp", "ArrowUp", 38, 0xff52, "", 0},
	"arrowright right":           {"ArrowRight", "ArrowRight", 39, 0xff53, "", 0},
	"arrowdown down":             {"ArrowDown", "ArrowDown", 40, 0xff54, "", 0},
	"space":                      Of(' '),
	"plus":                       Of('+'),
	"minus":                      Of('-'),
}

// Of returns the key that types a character.
func Of(r rune) Key {
	k := Key{Name: string(r), Text: string(r), Keysym: uint32(r)}
	switch upper := unicode.ToUpper(r); {
	case r == '\n' || r == '\r':
		return Enter
	case r == '\t':
		return tab
	case r == ' ':
		k.Code, k.KeyCode = "Space", ' '
	case r > 0xff:
		k.Keysym |= 0x1000000
	case 'A' <= upper && upper <= 'Z':
		k.Code, k.KeyCode = "Key"+string(upper), int(upper)
	case '0' <= r && r <= '9':
		k.Code, k.KeyCode = "Digit"+string(r), int(r)
	}
	return k
}

// Parse reads a combination such as "Control+Shift+t": modifiers, then one key.
// After a modifier a letter's case does not count, as "Ctrl+C" means no Shift.
func Parse(text string) (chord []Key, err error) {
	parts := strings.Split(text, "+")
	if rest, plus := strings.CutSuffix("+"+strings.ReplaceAll(text, " ", ""), "++"); plus {
		parts = append(strings.Split(rest, "+")[1:], "+")
	}
	for i, part := range parts {
		if part != " " {
			part = strings.TrimSpace(part)
		}
		if i > 0 {
			if part = strings.ToLower(part); slices.Contains(chord, Shift) {
				part = strings.ToUpper(part)
			}
		}
		key, known := find(part)
		if !known || i < len(parts)-1 && key.Modifier == 0 {
			return nil, fault.New(fault.Validation, "%q is no key combination", text).
				WithHint("give modifiers and then one key, such as Enter, Tab, Escape, ArrowDown, PageDown, F5 or Control+a")
		}
		chord = append(chord, key)
	}
	return chord, nil
}

func find(name string) (Key, bool) {
	if r, size := utf8.DecodeRuneInString(name); size > 0 && size == len(name) {
		return Of(r), true
	}
	name = strings.NewReplacer("_", "", " ", "").Replace(strings.ToLower(name))
	for spellings, key := range named {
		if slices.Contains(strings.Fields(spellings), name) {
			return key, true
		}
	}
	for n := range 12 {
		if f := fmt.Sprint("F", n+1); strings.EqualFold(name, f) {
			return Key{Name: f, Code: f, KeyCode: 112 + n, Keysym: 0xffbe + uint32(n)}, true
		}
	}
	return Key{}, false
}
