package redact_test

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/redact"
)

func knowing(pairs ...string) *redact.Redactor {
	r := redact.New()
	for pair := range slices.Chunk(pairs, 2) {
		r.Add(pair[0], pair[1])
	}
	return r
}

const pem = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG\nw0BAQEFAASCBKcwggSjA\nAb==\n-----END KEY-----\n"

func TestString(t *testing.T) {
	const document = "{\n  \"user\": \"bob\",\n  \"password\": \"hunt\",\n  \"nested\": [{\"id\": \"long-enough\"}]\n}"
	for _, c := range []struct {
		name     string
		secrets  []string
		in, want string
	}{
		{"exact", []string{"A", "hunter2"}, "a hunter2 b", "a [redacted:A] b"},
		{"too short", []string{"A", "äöü"}, "äöü", "äöü"},
		{"longest", []string{"A", "abcd", "B", "abcdef"}, "abcdef abcd", "[redacted:B] [redacted:A]"},
		{"overlap", []string{"A", "abcd", "B", "cdef"}, "-abcdef-", "-[redacted:A]-"},
		{"adjacent", []string{"A", "abcd"}, "abcdabcd", "[redacted:A][redacted:A]"},
		{"part of a marker", []string{"A", "redacted"}, "redacted [redacted:A]", "[redacted:A] [redacted:A]"},
		{"its own name", []string{"TOKEN", "TOKEN"}, "TOKEN", "[redacted:TOKEN]"},
		{"dressed as a marker", []string{"A", "hunter2"}, "[redacted:hunter2]", "[redacted:[redacted:A]]"},
		{"holds a marker", []string{"A", "abcd", "B", "[redacted:A]xy"}, "[redacted:A]xy", "[redacted:B]"},
		{"stored with a line feed", []string{"A", "hunter2\n"}, "hunter2!", "[redacted:A]!"},
		{"breaks as spaces", []string{"A", pem}, strings.ReplaceAll(pem, "\n", " "), "[redacted:A] "},
		{"breaks as CRLF", []string{"A", pem}, strings.ReplaceAll(pem, "\n", "\r\n"), "[redacted:A]\r\n"},
		{"one line", []string{"A", pem}, "> w0BAQEFAASCBKcwggSjA", "> [redacted:A]"},
		{"armour", []string{"A", pem}, "-----BEGIN KEY-----", "-----BEGIN KEY-----"},
		{"stored escaped", []string{"A", strings.ReplaceAll(pem, "\n", `\n`)}, pem, "[redacted:A]"},
		{"JSON values", []string{"A", document}, "{ bob, password: hunt, long-enough }", "{ bob, password: [redacted:A], [redacted:A] }"},
		{"compound", []string{"A", "github.com=ghp_abcdefghijklmnop"}, "github.com ghp_abcdefghijklmnop", "github.com [redacted:A]"},
		{"URL password", []string{"A", "postgres://app:open%20sesame@localhost/db"}, "postgres localhost open sesame", "postgres localhost [redacted:A]"},
		{"part that is a secret", []string{"A", "user:abcd1234", "B", "abcd1234"}, "abcd1234", "[redacted:B]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := knowing(c.secrets...)
			if got := r.String(c.in); got != c.want {
				t.Errorf("String() = %q, want %q", got, c.want)
			}
			if got := r.String(c.want); got != c.want {
				t.Errorf("masking again gave %q", got)
			}
		})
	}
}

func TestEncodedForms(t *testing.T) {
	const secret = `p'a"s s/é$<?>~~~\`
	r := knowing("A", secret)
	quoted, _ := json.Marshal(secret)
	digits := hex.EncodeToString([]byte(secret))
	for _, form := range []string{
		digits, strings.ToUpper(digits), url.QueryEscape(secret), url.PathEscape(secret),
		string(quoted[1 : len(quoted)-1]), `p'a\"s s/\u00e9$<?>~~~\\`, base64.StdEncoding.EncodeToString([]byte(secret)),
	} {
		if got := r.String(form); got != "[redacted:A]" {
			t.Errorf("String(%q) = %q", form, got)
		}
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
		for _, lead := range []string{"", "u", "u:"} {
			got := r.String(encoding.EncodeToString([]byte(lead + secret + "\n")))
			if rest := strings.Replace(got, "[redacted:A]", "", 1); len(rest) > 7 {
				t.Errorf("base64 after %q left %q", lead, got)
			}
		}
	}
}

func TestWhatNodePrints(t *testing.T) {
	for script, secret := range map[string]string{
		`console.log([S])`:            `a'b"c\d&e`,
		`console.log(Buffer.from(S))`: "hunter2",
		`console.log(Buffer.from(S).inspect().replace(/[.]{3}.*/, ""))`:   strings.Repeat("ab ", 30) + "c",
		`const u = new URL("x://h"); u.password = S; console.log(u.href)`: `p@s$w+r&d/1!`,
		`console.log(new URL("http://h?" + S).search)`:                    `it's a {k|y}=1`,
		`console.log(new URL("http://h/" + S).pathname)`:                  `it's a [k]y%=1`,
	} {
		cmd := exec.CommandContext(t.Context(), "node", "-e", "const {S} = process.env;"+script)
		cmd.Env = append(cmd.Environ(), "S="+secret)
		out, err := cmd.CombinedOutput()
		if got := knowing("A", secret).String(string(out)); err != nil || !strings.Contains(got, "[redacted:A]") || len(got) > 25 {
			t.Errorf("%s: got %q, %v", script, got, err)
		}
	}
}

func TestWhatAShellPrints(t *testing.T) {
	secret := `it's a "k$y" ` + strings.Repeat("x; y ", 20) + "z"
	r := knowing("A", secret)
	for _, script := range []string{`set -x; : "$S"`, `printf %q "$S"`, `declare -p S`, `echo "$S" | base64`} {
		cmd := exec.CommandContext(t.Context(), "bash", "-c", script)
		cmd.Env = append(cmd.Environ(), "S="+secret)
		out, err := cmd.CombinedOutput()
		if got := r.String(string(out)); err != nil || !strings.Contains(got, "[redacted:A]") || len(got) > 30 {
			t.Errorf("%s: got %q, %v", script, got, err)
		}
	}
}

func TestJSON(t *testing.T) {
	r := knowing("A", "hun\"ter😀", "PIN", "123456", `odd"]`, "null")
	for in, want := range map[string]string{
		`{"z": 1.50, "a":"\u00e9 \u0068un\"ter\ud83d\ude00\/"}`: `{"z": 1.50, "a":"\u00e9 [redacted:A]\/"}`,
		`{"123456": [123456, 12345, null, "null", "\ud83d"]}`:   `{"[redacted:PIN]": ["[redacted:PIN]", 12345, null, "[redacted:odd__]", "\ud83d"]}`,
		`{"inner":"{\"a\":\"hun\\\"ter😀\"}"}`:                   `{"inner":"{\"a\":\"[redacted:A]\"}"}`,
		`{"cut": 123456`:                                        `{"cut": [redacted:PIN]`,
	} {
		if got := r.JSON(in); got != want {
			t.Errorf("JSON(%s)\n got %s\nwant %s", in, got, want)
		}
	}
}

func TestFindAndMarkers(t *testing.T) {
	r := knowing("A", "hunter2", "B", "swordfish")
	if name, ok := r.Find("[redacted:A] swordfish hunter2"); name != "B" || !ok {
		t.Errorf("Find() = %q, %v", name, ok)
	}
	if name, ok := r.Find("[redacted:A]"); ok {
		t.Errorf("Find() took a marker for %s", name)
	}
	if got := r.Markers("[redacted:B] [redacted:C] [redacted:A]"); !slices.Equal(got, []string{"B", "A"}) {
		t.Errorf("Markers() = %q", got)
	}
}

func TestStreamHoldsOnlyWhatItMust(t *testing.T) {
	r := redact.New()
	s := r.Stream()
	write := func(chunk, want string) {
		t.Helper()
		if got := s.Write(chunk); got != want {
			t.Errorf("Write(%q) = %q, want %q", chunk, got, want)
		}
	}
	write("caf\xc3", "caf")
	r.Add("A", "hunter2h")
	write("\xa9 hun", "é ")
	write("gry hunt", "hungry ")
	write("er2h", "[redacted:A]")
	write(" hu", " ")
	if got := s.Flush(); got != "hu" {
		t.Errorf("Flush() = %q", got)
	}
}

func TestLineStreamKeepsLineNumbers(t *testing.T) {
	s := knowing("A", pem).LineStream()
	if got := s.Write("a\n"+pem+"b") + s.Flush(); got != "a\n[redacted:A]\n\n\n\n\nb" {
		t.Errorf("got %q", got)
	}
}

func TestASecretIsMaskedOnceAddReturns(t *testing.T) {
	r := redact.New()
	var group sync.WaitGroup
	for i := range 16 {
		group.Go(func() {
			value := fmt.Sprintf("value-%02d", i)
			r.Add("A", value)
			if got := r.String(value); got != "[redacted:A]" {
				t.Errorf("String() = %q", got)
			}
		})
	}
	group.Wait()
}

// printed runs a script with the secret in $S, and returns what it printed.
func printed(t *testing.T, secret, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-c", script)
	cmd.Env = append(cmd.Environ(), "LC_ALL=C", "S="+secret)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func TestShellTracingWithNoLocale(t *testing.T) {
	const secret = `wört'chen\1`
	if got := knowing("A", secret).String(printed(t, secret, `set -x; : "$S"`)); !strings.Contains(got, "[redacted:A]") {
		t.Errorf("got %q", got)
	}
}

func TestAnEncodedFileIsMaskedWhereverItsLinesBreak(t *testing.T) {
	const secret = "sk-4f9a1c77e2-swordfish"
	r := knowing("A", secret)
	for lead := range 120 {
		file := []byte(strings.Repeat("#", lead) + secret + "\nOTHER=1\n")
		inBase64, inHex := base64.StdEncoding.EncodeToString(file), hex.EncodeToString(file)
		for _, c := range []struct {
			text, ending string
			width        int
		}{{inBase64, "\n", 76}, {inBase64, "\r\n", 76}, {inBase64, "\n", 64}, {inHex, "\n", 60}, {strings.ToUpper(inHex), "\n", 76},
			{inBase64, " ", 76}, {inBase64, "\n    ", 64}, {inBase64, `\n`, 60}, {inBase64, `\r\n`, 76}, {inBase64, "\n", 70}, {inBase64, "\n\t", 72}} {
			text := "file:"
			for line := range slices.Chunk([]byte(c.text), c.width) {
				text += string(line) + c.ending
			}
			joined := strings.NewReplacer(c.ending, "").Replace
			if got, want := joined(r.String(text)), r.String(joined(text)); got != want || !strings.Contains(got, "[redacted:A]") {
				t.Fatalf("%q became %q, want %q", text, got, want)
			}
			checkInvariants(t, r, nil, text, func() int { return 1 + lead%7*lead })
		}
	}
}

func TestALineThatEndsInADigestIsNotHeldBack(t *testing.T) {
	line := "sha256:" + strings.Repeat("a6", 32) + "\n"
	if got := knowing("A", "hunter2").Stream().Write(line); got != line {
		t.Errorf("Write() = %q", got)
	}
}

func TestShortPartsOfASecretHideNoOrdinaryText(t *testing.T) {
	const text = "func main() {\n\tuser := [\"bob\"]\n}\nabcdefghijklmnopqrstuvwxyz fQ== ew 7b 7d host\n"
	if got := knowing("A", "{\n\"user\": [\n\"bob\"\n]\n}", "B", "host\n{\na\nf3k9d8s7a6\n}").String(text); got != text {
		t.Errorf("got %q", got)
	}
}

func TestATokenIsKnownByItsPrefix(t *testing.T) {
	r := redact.New()
	r.AddPrefix("T", "minted_token_")
	token := func(n int) string { return fmt.Sprintf("minted_token_%064d.signature%d", n, n) }
	for in, want := range map[string]string{
		`"` + token(0) + `", minted_token_short`:                                `^"\[redacted:T\]", minted_token_short$`,
		printed(t, token(0), `printf "me:$S" | base64`):                         `^bWU6\[redacted:T\]=*\n$`,
		printed(t, token(0), `printf "%50s$S" | base64`):                        `^[ICAg]+.?.?\[redacted:T\]=*\n$`,
		hex.EncodeToString([]byte(token(0))):                                    `^\[redacted:T\]$`,
		strings.Repeat("minted_token_", 2000) + " " + token(0) + "[redacted:T]": `^\[redacted:T\] (\[redacted:T\]){2}$`,
	} {
		if got := r.String(in); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("String(%.200q) = %.200q", in, got)
		}
		checkInvariants(t, r, nil, in, func() int { return 1 + len(in)/100 })
	}
	// Only the newest are known in their parts too, which bounds the work for each new one.
	for n := range 100 {
		r.Add("T", token(n))
	}
	if got := r.String("signature99 signature1 " + token(1)); got != "[redacted:T] signature1 [redacted:T]" {
		t.Errorf("got %q", got)
	}
}
