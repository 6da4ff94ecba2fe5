package delivery_test

import (
	"strings"
	"testing"

	"github.com/trestle-run/trestle/services/runner/internal/delivery"
)

const (
	form      = "application/x-www-form-urlencoded"
	multipart = "multipart/form-data; boundary=b"
	parts     = "--b\r\nContent-Disposition: form-data; name=\"to\"\r\n\r\nme\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"scan\"; filename=\"a.png\"\r\n\r\n\x89PNG\r\n--b--\r\n"
)

func TestEveryKindOfBody(t *testing.T) {
	for _, c := range []struct{ kind, body, payloadField, want string }{
		{"application/json", "", "", ""},
		{"application/json", "\ufeff {\"z\": 7391054826631904257, \"a\": 1.10}\r\n", "", `{"z": 7391054826631904257, "a": 1.10}`},
		{"application/json; charset=utf-16", "\xff\xfe[\x001\x00]\x00", "", `[1]`},
		{"application/json; charset=ISO-8859-1", "\"\xe9\"", "", `"é"`},
		{form, `{"a":1}`, "", `{"a":1}`},
		{form, "a=1;2&b=x+y&b=%C3%A9\n", "", `{"a":"1;2","b":["x y","é"]}`},
		{form + "; charset=windows-1252", "a=%E9", "", `{"a":"é"}`},
		{form, "payload=%7B%22id%22%3A7391054826631904257%7D", "payload", `{"id":7391054826631904257}`},
		{form, "payload=1", "", `{"payload":"1"}`},
		{form, "command=%2Fship", "payload", `{"command":"/ship"}`},
		{form, `<order id="1"/>`, "", `"<order id=\"1\"/>"`},
		{form, "100% done", "", `"100% done"`},
		{form, "disk usage = 95% on host", "", `"disk usage = 95% on host"`},
		{form, "see https://x.example/?a=b now", "", `"see https://x.example/?a=b now"`},
		{form, "95%", "", `"95%"`},
		{form, "<order/>", "", `"<order/>"`},
		{form, "disk=95% full&host=a b", "", `{"disk":"95% full","host":"a b"}`},
		{form, "flag", "", `{"flag":""}`},
		{form, "a%5B0%5D=%C3%A9%00&first+name=", "", `{"a[0]":"é\u0000","first name":""}`},
		{"text/plain", "caf\xe9 cr\xe8me", "", ""},
		{"text/plain; charset=utf-8", "caf\xe9", "", ""},
		{"text/plain; charset=unheard-of", "caf\xe9", "", ""},
		{"text/plain; charset=utf-16", "\xfe\xff\x00a", "", `"a"`},
		{multipart + "; charset=ISO-8859-1", strings.Replace(parts, "\r\nme", "\r\nm\xe9", 1), "", `{"to":"mé"}`},
		{"text/plain", "\xff\xfea\x00", "", ""},
		{"text/plain", "café", "", `"café"`},
		{"text/plain", strings.Repeat("a", 2000) + "é.", "", `"` + strings.Repeat("a", 2000) + `é."`},
		{multipart, `{"a":1}`, "", `{"a":1}`},
		{"application/xml", "<order/>\n", "", `"<order/>\n"`},
		{"text/xml; charset=ISO-8859-1", "<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>", "", `"<?xml version='1.0' encoding='ISO-8859-1'?><a>é</a>"`},
		{"Text/Plain; charset=Shift_JIS", "\x93\xfa", "", `"日"`},
		{"text/plain; charset=us-ascii", "é", "", `"é"`},
		{"application/x-ndjson", "{}\n{}\n", "", `"{}\n{}\n"`},
		{"", "a=b", "", `"a=b"`},
		{multipart, parts, "", `{"to":"me"}`},
		{"image/png", "\x89PNG\r\n", "", ""},
		{"application/octet-stream", "\x00\x01", "", ""},
	} {
		got, err := delivery.Input(map[string]string{"content-type": c.kind}, []byte(c.body), c.payloadField)
		if got != c.want || err != nil {
			t.Errorf("%s %q = %s, %v; want %s", c.kind, c.body, got, err, c.want)
		}
	}
}

func TestOnlyACompressedBodyIsRefusedForItsEncoding(t *testing.T) {
	for _, c := range []struct{ kind, encoding, body, want string }{
		{"application/json", "UTF-8", `{"a":1}`, `{"a":1}`},
		{"application/json", "gzip", `{"a":1}`, `{"a":1}`}, // A proxy has unpacked it.
		{"text/plain; charset=ISO-8859-1", "ISO-8859-1", "\xe9t\xe9", `"été"`},
	} {
		got, err := delivery.Input(map[string]string{"content-type": c.kind, "content-encoding": c.encoding}, []byte(c.body), "")
		if got != c.want || err != nil {
			t.Errorf("%s %q = %s, %v; want %s", c.encoding, c.body, got, err, c.want)
		}
	}
}

func TestABrokenBodyIsRefusedWithItsCause(t *testing.T) {
	for _, c := range []struct{ kind, encoding, body, want string }{
		{"application/json", "", `{"a": `, "not valid JSON: unexpected end"},
		{"application/vnd.api+json", "", "\"\xe9\"", "not UTF-8"},
		{"application/json", "", "\xff\xfe[\x001\x00]\x00", "not valid JSON"},
		{form, "", "a=%E9", `field "a" is not UTF-8`},
		{form, "", "%E9=a", `field "\xe9" is not UTF-8`},
		{multipart, "", strings.Replace(parts, "\nme", "\n\xe9", 1), `field "to" is not UTF-8`},
		{form, "", `{"a": `, "not valid JSON"},
		{form, "", strings.Repeat("a=1&", 10_001), "the form cannot be read"},
		{form, "", "payload=%7B", "the form's payload is not valid JSON"},
		{multipart, "", parts[:60], "multipart form cannot be read"},
		{multipart, "", "no parts", "multipart form cannot be read"},
		{"application/json", "gzip", "\x1f\x8b", "uncompressed"},
		{"text/plain", "", strings.Repeat("\x01", 5<<20), "over 25 MiB"},
	} {
		_, err := delivery.Input(map[string]string{"content-type": c.kind, "content-encoding": c.encoding}, []byte(c.body), "payload")
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %.40q: got %v, want %q", c.kind, c.body, err, c.want)
		}
	}
}
