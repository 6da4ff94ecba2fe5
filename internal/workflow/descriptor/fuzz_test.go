package descriptor_test

import (
	"encoding/json"
	"errors"
	"net"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

func checkOutcome(t *testing.T, d *descriptor.Descriptor, err error) {
	if err == nil {
		roundTrip(t, d)
		return
	}
	problems, _ := errors.AsType[descriptor.Problems](err)
	if len(problems) == 0 || strings.Count(err.Error(), "\n") != len(problems)-1 {
		t.Fatalf("want one line for each problem, got %q", err)
	}
}

// A descriptor survives being stored, and means the same as a meta literal.
func FuzzParse(f *testing.F) {
	f.Add(full)
	f.Add(with(`"runs_on":"boardwalk/linux","workspace":{"persist":true},"callable_by":"users_only"`))
	f.Add(`{"slug":"a","triggers":[{"kind":"cron","expr":"* * * * *","input":{"a":[-0,1e21,12345678901234567890,0.10,"\ud83c\/"]}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		d, err := descriptor.Parse("w", []byte(text))
		if checkOutcome(t, d, err); err != nil {
			return
		}
		meta, _, err := descriptor.ParseMeta("index.ts", append([]byte("export const meta = "), d.JSON()...))
		if err != nil {
			t.Fatalf("%s as meta: %v", d.JSON(), err)
		}
		var got, want any
		if json.Unmarshal(meta.JSON(), &got) != nil || json.Unmarshal(d.JSON(), &want) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s as meta is %s", d.JSON(), meta.JSON())
		}
	})
}

func FuzzParseMeta(f *testing.F) {
	for _, c := range metaCases {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, source string) {
		if d, found, err := descriptor.ParseMeta("index.ts", []byte(source)); found {
			checkOutcome(t, d, err)
		}
	})
}

// A key is within its limit, and what the input puts into it is never read as a template.
func FuzzResolveKey(f *testing.F) {
	f.Add("a-${input.a.b[0] ?? 'x'}", `{"a":{"b":[1e3]}}`)
	f.Add("$", "${input.v}")
	f.Fuzz(func(t *testing.T, template, input string) {
		key, err := resolveKey(template, []byte(input))
		if err != nil && !fault.Is(err, fault.Validation) || err == nil && (len(key) > descriptor.MaxKeyBytes || (key == "") != (template == "")) {
			t.Fatalf("got %q, %v", key, err)
		}
		want := template + input + "."
		if strings.Contains(template, "${") || !utf8.ValidString(input) || strings.Contains(want, "\x00") || len(want) > descriptor.MaxKeyBytes {
			return
		}
		holding, _ := json.Marshal(map[string]string{"v": input})
		if key, err := resolveKey(template+"${input.v}.", holding); key != want {
			t.Fatalf("got %q, %v; want %q", key, err, want)
		}
	})
}

// A host has one spelling, which reads back as itself.
func FuzzParseHost(f *testing.F) {
	for _, text := range []string{"API.example.com.", "*.example.com:443", "[::ffff:192.0.2.1]:80", "2001:db8::1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		h, err := descriptor.ParseHost(text)
		if err != nil {
			return
		}
		spelled := h.Name
		if h.Below {
			spelled = "*." + spelled
		}
		if h.Port != 0 {
			spelled = net.JoinHostPort(spelled, strconv.Itoa(int(h.Port)))
		}
		if again, err := descriptor.ParseHost(spelled); again != h || strings.ContainsAny(h.Name, "*/@% ") {
			t.Fatalf("%q is %+v, which reads back as %+v, %v", text, h, again, err)
		}
	})
}
