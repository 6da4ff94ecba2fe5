package webhook_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"strings"
	"testing"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/services/auth/internal/webhook"
)

func TestEveryPreset(t *testing.T) {
	const secret, stamp = "whsec_c2V2ZW4tc2Vhcw==", "1900000000"
	const body = `{"id":"evt_1", "event_id":"Ev1", "event":{"id":"PD1"}}`
	now := time.Unix(1900000000, 0)
	sum := func(key, text string) []byte {
		h := hmac.New(sha256.New, []byte(key))
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	plain := hex.EncodeToString(sum(secret, body))
	type headers = map[string]string
	cases := map[authv1.Preset]struct {
		headers    headers
		id         string
		signs, old bool // Whether it refuses a changed body, and an old request.
	}{
		authv1.Preset_PRESET_TOKEN:         {headers{"x-boardwalk-token": secret, "idempotency-key": "k"}, "k", false, false},
		authv1.Preset_PRESET_CUSTOM_HEADER: {headers{"x-mine": secret}, "", false, false},
		authv1.Preset_PRESET_SIGNATURE:     {headers{"x-trestle-signature": "sha256=" + strings.ToUpper(plain)}, "", true, false},
		authv1.Preset_PRESET_GITHUB:        {headers{"x-hub-signature-256": "sha256=" + plain, "x-github-delivery": "g"}, "g", true, false},
		authv1.Preset_PRESET_LINEAR:        {headers{"linear-signature": plain, "linear-delivery": "l"}, "l", true, false},
		authv1.Preset_PRESET_SENTRY:        {headers{"sentry-hook-signature": plain, "request-id": "s"}, "s", true, false},
		authv1.Preset_PRESET_PAGERDUTY:     {headers{"x-pagerduty-signature": "v1=00,v1=" + plain}, "PD1", true, false},
		authv1.Preset_PRESET_STRIPE: {headers{
			"stripe-signature": "t=" + stamp + ",v1=" + hex.EncodeToString(sum(secret, stamp+"."+body)) + ",v0=00",
		}, "evt_1", true, true},
		authv1.Preset_PRESET_SLACK: {headers{
			"x-slack-request-timestamp": stamp, "x-slack-signature": "v0=" + hex.EncodeToString(sum(secret, "v0:"+stamp+":"+body)),
		}, "Ev1", true, true},
		authv1.Preset_PRESET_STANDARD_WEBHOOKS: {headers{
			"webhook-id": "m", "webhook-timestamp": stamp,
			"webhook-signature": "v1,old v1," + base64.StdEncoding.EncodeToString(sum("seven-seas", "m."+stamp+"."+body)),
		}, "m", true, true},
	}
	if len(cases) != len(authv1.Preset_name)-1 {
		t.Fatal("a preset has no case")
	}
	for preset, c := range cases {
		e := webhook.Endpoint{Preset: preset, Header: "x-mine", Secret: secret}
		v := e.Verify(c.headers, []byte(body), now.Add(299*time.Second))
		if v == nil || v.GetDeliveryId() != c.id {
			t.Errorf("%v: a genuine delivery gave %v", preset, v)
		}
		if refused := e.Verify(c.headers, []byte(body+" "), now) == nil; refused != c.signs {
			t.Errorf("%v: a changed body: refused = %v", preset, refused)
		}
		if refused := e.Verify(c.headers, []byte(body), now.Add(301*time.Second)) == nil; refused != c.old {
			t.Errorf("%v: an old request: refused = %v", preset, refused)
		}
		if !e.Screen(c.headers, now) || e.Screen(nil, now) || e.Screen(c.headers, now.Add(301*time.Second)) == c.old {
			t.Errorf("%v: Screen misjudges a genuine delivery, one with no proof, or an old one", preset)
		}
		shown := maps.Clone(c.headers)
		for _, name := range v.GetProofHeaders() {
			delete(shown, name)
		}
		if e.Verify(shown, []byte(body), now) != nil {
			t.Errorf("%v: the headers that a run sees still prove it", preset)
		}
		for _, e.Secret = range []string{"", "whsec_b3RoZXI="} {
			if e.Verify(c.headers, []byte(body), now) != nil || e.Verify(nil, []byte(body), now) != nil {
				t.Errorf("%v: the secret %q let a delivery in", preset, e.Secret)
			}
		}
	}
}
