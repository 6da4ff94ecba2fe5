// Package webhook knows how each kind of sender proves that it has a secret.
// Proofs are of the raw bytes, and are compared in constant time.
package webhook

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// Endpoint is what a delivery is checked against.
type Endpoint struct {
	Preset         authv1.Preset
	Header, Secret string
}

// NewSecret makes one that suits every preset.
func NewSecret() string {
	key := make([]byte, 24)
	rand.Read(key)
	return "whsec_" + base64.StdEncoding.EncodeToString(key)
}

// StandardKey decodes a secret of the Standard Webhooks scheme.
func StandardKey(secret string) ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if err == nil && len(key) == 0 {
		err = errors.New("the key is empty")
	}
	return key, err
}

// Sign returns the headers of a Standard Webhooks message.
func Sign(secret, id string, body []byte, now time.Time) (map[string]string, error) {
	key, err := StandardKey(secret)
	stamp := strconv.FormatInt(now.Unix(), 10)
	return map[string]string{"webhook-id": id, "webhook-timestamp": stamp, "webhook-signature": standardProof(key, id, stamp, body)}, err
}

func standardProof(key []byte, id, stamp string, body []byte) string {
	return "v1," + base64.StdEncoding.EncodeToString(mac(key, id+"."+stamp+".", body))
}

func mac(key []byte, prefix string, body []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(prefix))
	h.Write(body)
	return h.Sum(nil)
}

// same hashes first, so that the time taken does not tell the length either.
func same(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return hmac.Equal(x[:], y[:])
}

func recent(stamp string, now time.Time) bool {
	seconds, err := strconv.ParseInt(stamp, 10, 40)
	return err == nil && now.Sub(time.Unix(seconds, 0)).Abs() <= 5*time.Minute
}

// Verify returns nil unless the delivery is genuine. It leaves the org unset.
func (e Endpoint) Verify(headers map[string]string, body []byte, now time.Time) *authv1.VerifyDeliveryResponse {
	return e.verify(headers, body, now, same)
}

// Screen reports whether a delivery could be genuine, judging by its headers
// alone: a token must be right, and a signature recent and of the right length.
func (e Endpoint) Screen(headers map[string]string, now time.Time) bool {
	return e.verify(headers, nil, now, func(got, want string) bool { return len(got) == len(want) }) != nil
}

func (e Endpoint) verify(
	headers map[string]string, body []byte, now time.Time, sameSignature func(got, want string) bool,
) *authv1.VerifyDeliveryResponse {
	v := &authv1.VerifyDeliveryResponse{}
	// proof reads the first of some headers, and keeps them all from the run.
	proof := func(names ...string) (value string) {
		v.ProofHeaders = append(v.ProofHeaders, names...)
		for _, name := range names {
			value = cmp.Or(value, headers[name])
		}
		return value
	}
	// signed looks, in a list with commas, for a label and the HMAC in hex.
	signed := func(list, label, prefix string) bool {
		want := label + hex.EncodeToString(mac([]byte(e.Secret), prefix, body))
		return slices.ContainsFunc(strings.Split(list, ","), func(got string) bool {
			return sameSignature(strings.ToLower(strings.TrimSpace(got)), want)
		})
	}
	ok, id := false, cmp.Or(headers["idempotency-key"], headers["x-trestle-delivery"])
	switch e.Preset {
	case authv1.Preset_PRESET_TOKEN:
		ok = same(proof("x-trestle-token", "x-boardwalk-token"), e.Secret) || same(rpc.ParseBearer(headers["authorization"]), e.Secret)
	case authv1.Preset_PRESET_CUSTOM_HEADER:
		ok = same(proof(e.Header), e.Secret)
	case authv1.Preset_PRESET_SIGNATURE:
		ok = signed(proof("x-trestle-signature", "x-boardwalk-signature"), "sha256=", "")
	case authv1.Preset_PRESET_GITHUB:
		ok, id = signed(proof("x-hub-signature-256"), "sha256=", ""), headers["x-github-delivery"]
		proof("x-hub-signature")
		v.Ping, v.PayloadField = headers["x-github-event"] == "ping", "payload"
	case authv1.Preset_PRESET_STRIPE:
		list := proof("stripe-signature")
		_, stamp, _ := strings.Cut(","+list, ",t=")
		stamp, _, _ = strings.Cut(stamp, ",")
		if ok = signed(list, "v1=", stamp+".") && recent(stamp, now); ok {
			event := peek(body)
			id, v.Ping = event.ID, event.Type == "v2.core.event_destination.ping"
		}
	case authv1.Preset_PRESET_SLACK:
		stamp := headers["x-slack-request-timestamp"]
		if ok = signed(proof("x-slack-signature"), "v0=", "v0:"+stamp+":") && recent(stamp, now); ok {
			event := peek(body)
			id, v.PayloadField = cmp.Or(event.EventID, headers["x-slack-signature"]), "payload"
			if event.Type == "url_verification" {
				v.Challenge = event.Challenge
			}
			v.Ping = v.Challenge != "" || isSSLCheck(body)
		}
	case authv1.Preset_PRESET_LINEAR:
		ok, id = signed(proof("linear-signature"), "", ""), headers["linear-delivery"]
	case authv1.Preset_PRESET_SENTRY:
		ok, id = signed(proof("sentry-hook-signature"), "", ""), headers["request-id"]
	case authv1.Preset_PRESET_PAGERDUTY:
		if ok = signed(proof("x-pagerduty-signature"), "v1=", ""); ok {
			event := peek(body).Event
			id, v.Ping = cmp.Or(event.ID, headers["x-webhook-id"]), event.Type == "pagey.ping"
		}
	case authv1.Preset_PRESET_STANDARD_WEBHOOKS:
		key, err := StandardKey(e.Secret)
		id = cmp.Or(headers["webhook-id"], headers["svix-id"])
		stamp := cmp.Or(headers["webhook-timestamp"], headers["svix-timestamp"])
		want := standardProof(key, id, stamp, body)
		ok = err == nil && recent(stamp, now) &&
			slices.ContainsFunc(strings.Fields(proof("webhook-signature", "svix-signature")), func(got string) bool {
				return sameSignature(got, want)
			})
	}
	if v.DeliveryId = id; !ok || e.Secret == "" {
		return nil
	}
	return v
}

type envelope struct {
	ID, Type, Challenge string
	EventID             string `json:"event_id"`
	Event               struct {
		ID   string
		Type string `json:"event_type"`
	}
}

// isSSLCheck recognises the form with which Slack checks a command's certificate.
func isSSLCheck(body []byte) bool {
	if bytes.HasPrefix(body, []byte("{")) {
		return false // A message's text could look like a form's field.
	}
	form, _ := url.ParseQuery(string(body)) // It keeps the pairs that it can read.
	return form.Get("ssl_check") == "1"
}

func peek(body []byte) (e envelope) {
	_ = json.Unmarshal(body, &e) // A form has none of it, and that is no failure.
	return e
}
