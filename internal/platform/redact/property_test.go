package redact_test

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/platform/redact"
)

type failer interface{ Fatalf(string, ...any) }

// checkInvariants holds r to its promises on text, written in chunks of the given sizes.
func checkInvariants(t failer, r *redact.Redactor, secrets []string, text string, size func() int) {
	want := r.String(text)
	stream, got := r.Stream(), ""
	for rest := text; rest != ""; {
		n := min(size(), len(rest))
		got, rest = got+stream.Write(rest[:n]), rest[n:]
	}
	if got += stream.Flush(); got != want {
		t.Fatalf("stream gave %q, String gave %q", got, want)
	}
	if again := r.String(want); again != want {
		t.Fatalf("masking %q again gave %q", want, again)
	}
	for _, between := range strings.Split(strings.ReplaceAll(want, "[redacted:B]", "[redacted:A]"), "[redacted:A]") {
		for _, secret := range secrets {
			if utf8.RuneCountInString(secret) >= redact.MinLength && strings.Contains(between, secret) {
				t.Fatalf("%q is still in %q", secret, want)
			}
		}
	}
	if !utf8.ValidString(text + strings.Join(secrets, " ")) {
		return
	}
	quoted, _ := json.Marshal(text)
	if err := json.Unmarshal([]byte(r.JSON(string(quoted))), &got); err != nil || got != want {
		t.Fatalf("JSON gave %q, %v; String gave %q", got, err, want)
	}
}

func TestInvariants(t *testing.T) {
	// Few and awkward pieces, so that secrets overlap each other and markers.
	pieces := []string{"a", "b", "ab", "aaaa", "é", "\n", "[", "]", "[red", "acted", ":A]", `"`, `\`, "\r", " ", "n", "r", strings.Repeat("x", 58)}
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 5), func(s []string) string { return strings.Join(s, "") }).
			Filter(func(s string) bool { return !strings.Contains(s, "[redacted:A]") })
		a, b := secret.Draw(t, "a"), secret.Draw(t, "b")
		words := rapid.SliceOf(rapid.SampledFrom(append([]string{a, b, a, b, "[redacted:A]"}, pieces...))).Draw(t, "text")
		checkInvariants(t, knowing("A", a, "B", b), []string{a, b}, strings.Join(words, ""),
			func() int { return rapid.IntRange(1, 9).Draw(t, "size") })
	})
}

func FuzzRedactor(f *testing.F) {
	f.Add("hunter2", "ter2go", "a hunter2go b", uint8(0))
	f.Add("redacted", "]abc", "[redacted:A]abc redacted", uint8(2))
	f.Add(pem, `{"key":"abcd"}`, `["abcd", 1e3] `+pem, uint8(6))
	f.Fuzz(func(t *testing.T, a, b, text string, size uint8) {
		r := knowing("A", a, "B", b)
		if json.Valid([]byte(text)) && !json.Valid([]byte(r.JSON(text))) {
			t.Fatalf("JSON gave %q", r.JSON(text))
		}
		// Masking a secret that holds a marker cannot be idempotent.
		if !strings.Contains(a+b, "redacted:") {
			checkInvariants(t, r, []string{a, b}, text, func() int { return int(size) + 1 })
		}
	})
}

// An encoding of text that holds a secret is masked, wherever in it the secret lies.
func FuzzEncodings(f *testing.F) {
	f.Add("correct horse/battery", "user:", "\n")
	f.Add("pä\"ss\\word<&>+=", "", "x")
	f.Fuzz(func(t *testing.T, secret, before, after string) {
		if len(secret) < 12 || len(secret) > 200 || !utf8.ValidString(before) || !utf8.ValidString(secret) || !utf8.ValidString(after) ||
			utf8.RuneCountInString(secret) < redact.MinLength || strings.Contains(before+secret+after, "redacted") {
			return
		}
		r, text := knowing("A", secret), before+secret+after
		quoted, _ := json.Marshal(text)
		for _, encoded := range []string{
			base64.StdEncoding.EncodeToString([]byte(text)), base64.RawURLEncoding.EncodeToString([]byte(text)),
			hex.EncodeToString([]byte(text)), url.QueryEscape(text), string(quoted),
		} {
			if got := r.String(encoded); !strings.Contains(got, "[redacted:A]") {
				t.Fatalf("%q is not masked in %q", secret, got)
			}
		}
	})
}
