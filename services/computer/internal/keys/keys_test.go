package keys_test

import (
	"strings"
	"testing"

	"github.com/trestle-run/trestle/services/computer/internal/keys"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"Control+l": "Control l", "ctrl + L": "Control l", "CTRL+SHIFT+t": "Control Shift T", "A": "A", "é": "é", "Return": "Enter",
		"Page_Down": "PageDown", "page up": "PageUp", "alt+f4": "Alt F4", "+": "+", "Control++": "Control +", "cmd+plus": "Meta +",
		" ": " ", "Space": " ", "Shift": "Shift", "shift+Tab": "Shift Tab",
		"": "", "a+b": "", "Control+": "", "hello": "", "F13": "", "Enter Enter": "",
	} {
		chord, err := keys.Parse(text)
		var names []string
		for _, key := range chord {
			names = append(names, key.Name)
		}
		if got := strings.Join(names, " "); got != want || (err != nil) != (want == "") {
			t.Errorf("Parse(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}
