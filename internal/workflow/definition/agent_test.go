package definition_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/definition"
)

func TestVary(t *testing.T) {
	agent := func(text string) *definition.Agent {
		a, err := definition.ParseAgent([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return a
	}
	mask := strings.NewReplacer("hush", "***").Replace
	same := func(x, y any) bool {
		a, _ := json.Marshal(x)
		b, _ := json.Marshal(y)
		return mask(string(a)) == mask(string(b))
	}
	for _, c := range []struct {
		old, with string
		ok        bool
	}{
		{`"Code."`, `"Code.","Test."`, true},
		{edit, ``, true},
		{`"capabilities":[`, `"capabilities":[{"id":"new","type":"agent","instructions":["Hi."]},`, true},
		{`"id":"coder"`, `"id":"other"`, false},
		{`"patch"`, `"added"`, false},
		{`{"type":"string"}`, `{}`, false},
		{`"tide":{"name":"tide"`, `"ebb":{"name":"ebb"`, false},
		{`"scope":"step"`, `"scope":"turn"`, false},
		{`"command":"db"`, `"command":"other"`, false},
		{`https://example.com`, `https://example.org`, false},
		{`"none"`, `"open"`, false},
		{coder, `{"manifestSchemaVersion":4,"id":"coder","capabilities":[]}`, false},
	} {
		variant := change(t, coder, c.old, c.with)
		// The variant comes with its secrets masked, and the result must have them back.
		got, ok := agent(coder).Vary(agent(mask(variant)), same)
		if ok != c.ok || ok && !reflect.DeepEqual(got, agent(variant)) {
			t.Errorf("with %s for %.40s: got %+v, %v", c.with, c.old, got, ok)
		}
	}
}
