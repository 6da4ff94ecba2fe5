package jsonvalue_test

import (
	"testing"

	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

func TestFirstDifference(t *testing.T) {
	for _, test := range []struct{ a, b, want string }{
		{`{"a":1,"b":[]}`, `{"b":[],"a":1}`, ""},
		{``, `null`, ""},
		{`[0,1,2,3,4,5,6,7,8,9,10]`, `[0,1,9,3,4,5,6,7,8,9,11]`, "[2]: 2 9"},
		{`{"a":{"b":null}}`, `{"a":{}}`, ".a.b: null nothing"},
		{`{"a":[]}`, `{"a":{}}`, ".a: [] {}"},
		{`"1"`, `1`, `: "1" 1`},
		{`null`, `[]`, ": null []"},
		{`12345678901234567890`, `12345678901234567891`, ": 12345678901234567890 12345678901234567891"},
	} {
		got := ""
		if path, a, b, differs := jsonvalue.FirstDifference(test.a, test.b); differs {
			got = path + ": " + a + " " + b
		}
		if got != test.want {
			t.Errorf("%s and %s differ at %q, want %q", test.a, test.b, got, test.want)
		}
	}
}
