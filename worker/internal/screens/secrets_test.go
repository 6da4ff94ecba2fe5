package screens

import (
	"strings"
	"testing"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
)

func TestSecretsAreMaskedAcrossNodes(t *testing.T) {
	r := redact.New()
	r.Add("KEY", "Zq7xKvWm4pRt")
	r.Add("HEX", "0a1b2c3d4e")
	r.Add("WORDS", "große blaue Tür")
	// A bar divides nodes, and the pieces of the page's own text.
	for _, c := range []struct{ name, texts, nodes, want string }{
		{"two in a row", "", "a Zq7xKv|Wm4pRt and 0a1b|2c3d4e z", "a [redacted:KEY]|[redacted:KEY] and [redacted:HEX]|[redacted:HEX] z"},
		{"spaces of its own", "", "die große|blaue|Tür.", "die [redacted:WORDS]|[redacted:WORDS]|[redacted:WORDS]."},
		{"capitals by CSS", "große blaue Tür", "GROSSE BLAUE TÜR!", "[redacted:WORDS]!"},
		{"capitals by script", "", "0A1B 2C3D\u00ad4E", "[redacted:HEX]"},
		{"after a marker", "", "[redacted:HEX] Zq7xKv|Wm4pRt", "[redacted:HEX] [redacted:KEY]|[redacted:KEY]"},
		{"only its start", "", "Zq7xKv|other", "Zq7xKv|other"},
	} {
		t.Run(c.name, func(t *testing.T) {
			view := &computerv1.View{Texts: strings.Split(c.texts, "|")}
			for name := range strings.SplitSeq(c.nodes, "|") {
				view.Nodes = append(view.Nodes, &computerv1.Node{Name: name})
			}
			FindSecrets(r, view).Mask(view.GetNodes())
			var names []string
			for _, node := range view.GetNodes() {
				names = append(names, node.GetName())
			}
			if got := strings.Join(names, "|"); got != c.want {
				t.Errorf("masked as %q, want %q", got, c.want)
			}
		})
	}
}
