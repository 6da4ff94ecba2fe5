package egress_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestOnlyReadsAndAllowedWritesAreDialled(t *testing.T) {
	const clone = "Content-Type: application/x-git-upload-pack-request"
	for request, dialled := range map[string]bool{
		"GET https://api.test/":                                  true,
		"HEAD https://api.test/":                                 true,
		"POST https://api.test/":                                 false,
		"get https://api.test/":                                  false,
		"GET https://api.test/ Upgrade: websocket":               false,
		"GET https://api.test/ X-HTTP-Method-Override: PUT":      false,
		"POST https://api.test/r/git-upload-pack " + clone:       true,
		"POST https://api.test/r/git-receive-pack " + clone:      false,
		"POST https://api.test/orders?/git-upload-pack " + clone: false,
		"DELETE https://a.staging.test/":                         true,
		"DELETE https://staging.test/":                           false,
		"PUT http://db.test:8080/":                               true,
		"PUT http://db.test/":                                    false,
		"POST http://localhost:3000/":                            true,
		"POST http://localhost:3001/":                            false,
	} {
		w := new(world)
		rules := w.rules(t, "full")
		if err := rules.RefuseWrites([]string{"*.staging.test", "db.test:8080"}); err != nil {
			t.Fatal(err)
		}
		words := strings.Fields(request)
		req, err := http.NewRequestWithContext(t.Context(), words[0], words[1], nil)
		if err != nil {
			t.Fatal(err)
		}
		if len(words) > 2 {
			req.Header.Set(strings.TrimSuffix(words[2], ":"), words[3])
		}
		_, err = rules.Network(w).ForModel().RoundTrip(req) //nolint:bodyclose // No server answers.
		if refused := strings.Contains(err.Error(), "--allow-writes"); refused == dialled || len(w.dialled) > 0 != dialled || len(w.events) > 0 == dialled {
			t.Errorf("%s: dialled %q, logged %d refusals, and failed with %v", request, w.dialled, len(w.events), err)
		}
	}
}
