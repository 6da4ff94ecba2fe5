package descriptor_test

import (
	_ "embed"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

//go:embed testdata/full.jsonc
var full string

// with returns a minimal descriptor with more fields.
func with(fields string) string {
	return `{"slug":"tide-log","triggers":[{"kind":"manual"}],` + fields + `}`
}

// parse also checks that the canonical text reads back to the same value.
func parse(t *testing.T, text string) *descriptor.Descriptor {
	t.Helper()
	d, err := descriptor.Parse("workflow.jsonc", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	roundTrip(t, d)
	return d
}

func roundTrip(t *testing.T, d *descriptor.Descriptor) {
	t.Helper()
	again, err := descriptor.Parse("canonical", d.JSON())
	if err != nil || !reflect.DeepEqual(again, d) {
		t.Fatalf("%s reads back as %+v, %v; want %+v", d.JSON(), again, err, d)
	}
}

func TestDefaults(t *testing.T) {
	const want = `{"slug":"tide-log","title":"Tide Log","triggers":[{"kind":"manual"}],"permissions":{"id_token":"none","artifacts":"read","contents":"read"},` +
		`"concurrency":{"mode":"unlimited"},"runs_on":{"label":"trestle/linux"},"egress":{"level":"full"},"callable_by":"anyone_in_org"}`
	for _, fields := range []string{``, `"env":{},"budget":{},"notifications":[],"permissions":{"secrets":[]},"workspace":{"persist":false}`} {
		if got := parse(t, with(fields)).JSON(); string(got) != want {
			t.Errorf("with %s: got %s", fields, got)
		}
	}
}

func TestEveryField(t *testing.T) {
	d := parse(t, full)
	got := fmt.Sprintf("%s %s %v %v %v %v %v", d.Triggers[1].Timezone, d.Triggers[1].Input, d.Budget, d.Workspace, d.CallableBy, d.SecretNames(), *d.Resume)
	const want = `UTC {"z":12345678901234567890,"a":["<b>",1.5]} {0.5 1000000 60} {{false [logs]} ${input.ports[0].id}} {roles [owner admin] []} [B TIDE_KEY] true`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if name, ok := descriptor.EnvSecret(d.Env["TOKEN"]); !ok || name != "TIDE_KEY" {
		t.Errorf("EnvSecret = %q, %v", name, ok)
	}
}

func savedForms(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	le, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	be, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	return map[string]string{
		"bom": "\uFEFF" + text, "crlf": crlf, "cr": strings.ReplaceAll(text, "\n", "\r"),
		"utf-16le": le, "utf-16be": be, "last comment": text + "// end",
	}
}

func TestAsEditorsSaveIt(t *testing.T) {
	for name, text := range savedForms(full) {
		if got := parse(t, text); !reflect.DeepEqual(got, parse(t, full)) {
			t.Errorf("%s: got %s", name, got.JSON())
		}
	}
}

func TestEveryProblemWithItsPlace(t *testing.T) {
	const text = `{
  "title": "é", "slug": "a b",
  "trigers": [],
  "budget": { "max_usd": 0, "maxTokens": 5 },
  "title": "again",
  "env": { "MY-KEY": "${{ secrets.KEY }}" }
}
`
	const want = `w.jsonc:1:1: triggers: is required
w.jsonc:2:25: slug: may hold only letters (A-Z, a-z), digits and hyphens
w.jsonc:3:3: trigers: unknown field; did you mean "triggers"?
w.jsonc:4:26: budget.max_usd: must be above 0
w.jsonc:4:29: budget.maxTokens: unknown field; did you mean "max_tokens"?
w.jsonc:5:3: title: is set twice; keep one
w.jsonc:6:22: env["MY-KEY"]: the secret "KEY" is not granted; add {"name": "KEY"} to permissions.secrets`
	for name, saved := range savedForms(text) {
		_, err := descriptor.Parse("w.jsonc", []byte(saved))
		problems, _ := errors.AsType[descriptor.Problems](err)
		f, _ := errors.AsType[*fault.Error](err)
		if problems.Error() != want || f == nil || f.Code != fault.Validation {
			t.Errorf("%s: got\n%v", name, err)
		}
	}
}

func TestEachMistakeIsOneProblem(t *testing.T) {
	trigger := func(text string) string { return `{"slug":"a","triggers":[` + text + `]}` }
	for _, c := range [][2]string{
		{"", "the file is empty"},
		{"[]", "must be an object, not a list"},
		{"{\n\"slug\": \"a\"\n\"title\": \"b\"}", ":3:1: not valid JSON"},
		{`{slug: "a"}`, ":1:2: not valid JSON: cannot read"},
		{`{'slug': "a"}`, "double quote"},
		{`{"slug": "a"`, "ends too early"},
		{with("\"title\":\"caf\xe9\""), "not UTF-8"},
		{strings.Repeat("[", 1<<20), "nested more than 64"},
		{"[" + strings.Repeat("1,", 1<<16), "50000 values"},
		{strings.Repeat(" ", descriptor.MaxBytes+1), "over 4 MiB"},
		{trigger(``), "triggers: must not be empty"},
		{trigger(`"manual"`), `triggers[0]: must be an object, not "manual"; for example {"kind":"manual"}`},
		{trigger(`{}`), "triggers[0].kind: is required"},
		{trigger(`{"kind":"corn","expr":"x"}`), `did you mean "cron"?`},
		{trigger(`{"kind":"manual","expr":"x"}`), "triggers[0].expr: unknown field; allowed here: kind"},
		{trigger(`{"kind":"cron"}`), "triggers[0].expr: is required"},
		{trigger(`{"kind":"cron","expr":"0 25 * * *"}`), `expr: hour "25"`},
		{trigger(`{"kind":"cron","expr":"* * * * *","timezone":"Paris"}`), "timezone: unknown time zone"},
		{trigger(`{"kind":"cron","expr":"* * * * *","input":[]}`), "input: must be an object"},
		{trigger(`{"kind":"webhook","name":"a/b"}`), "name: may hold only"},
		{trigger(`{"kind":"workflow_run","workflows":[` + strings.Repeat(`"a",`, 21) + `]}`), "has 21 items; the limit is 20"},
		{trigger(`{"kind":"github","event":"pr.opened","repos":["x"]}`), `repos[0]: must be "owner/name"`},
		{trigger(`{"kind":"jira","event":"pr.opened"}`), "is not one of issue.created"},
		{with(`"input_schema":{}`), "input_schema: is not a descriptor field"},
		{with(`"title":"a\nb"`), "one line"},
		{with(`"title":null`), "must be a string, not null"},
		{with(`"description":"` + strings.Repeat("é", 1001) + `"`), "has 1001 characters; the limit is 1000"},
		{with(`"entry":"./a.ts"`), `a "." segment`},
		{with(`"entry":""`), "entry: must not be empty"},
		{with(`"files":["../a"]`), `files[0]: must not have a ".."`},
		{with(`"files":["a\\b"]`), `must use "/"`},
		{with(`"files":["a/"]`), `must not end in "/"`},
		{with(`"env":{"A":1}`), "env.A: must be a string, not 1"},
		{with(`"env":{"A=B":""}`), "variable's name"},
		{with(`"env":{"A":"Bearer ${{ secrets.B }}"}`), "must be wholly"},
		{with(`"permissions":{"secrets":["A"]}`), `for example {"name":"API_KEY"}`},
		{with(`"budget":{"max_tokens":1.5}`), "must be a whole number"},
		{with(`"budget":{"max_tokens":1e30}`), "must be at most 9007199254740991"},
		{with(`"budget":{"max_usd":1e999999999}`), "too large"},
		{with(`"budget":{"max_duration_seconds":1}`), "max_compute_seconds"},
		{with(`"concurrency":{"mode":"serial_by_key","key":"a"}`), `is now written "serial"`},
		{with(`"concurrency":{"mode":"unlimited","key":"a"}`), "concurrency.key: needs the mode"},
		{with(`"workspace":{"key":"${input}"}`), "workspace.key: cannot read"},
		{with(`"workspace":{"persist":"logs"}`), "must be a boolean or a list"},
		{with(`"workspace":{"persist":["/logs"]}`), "persist[0]: must be relative"},
		{with(`"runs_on":"ubuntu"`), "is not one of trestle/linux"},
		{with(`"runs_on":{"pool":"a"}`), "runs_on.kind: is required"},
		{with(`"runs_on":{"kind":"hosted"}`), `must be "self-hosted"`},
		{with(`"runs_on":{"label":"trestle/linux","size":"huge"}`), "runs_on.size"},
		{with(`"egress":{"level":"custom"}`), "egress.allow: is required"},
		{with(`"egress":{"level":"none","allow":["a"]}`), `needs the level "custom"`},
		{with(`"egress":{"level":"custom","allow":["https://a"]}`), "without a scheme"},
		{with(`"egress":{"level":"custom","allow":["a.test","*"]}`), "allow[1]: must be an address or"},
		{with(`"egress":{"level":"custom","allow":["*a.test"]}`), "must be an address or"},
		{with(`"egress":{"level":"custom","allow":["*.0.0.1"]}`), "must be an address or"},
		{with(`"egress":{"level":"custom","allow":["a.test:0"]}`), "must have a port from"},
		{with(`"callable_by":{}`), "exactly one"},
		{with(`"callable_by":{"roles":["owner"],"workflows":["a"]}`), "exactly one"},
	} {
		_, err := descriptor.Parse("w", []byte(c[0]))
		if problems, _ := errors.AsType[descriptor.Problems](err); len(problems) != 1 || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.150s\n got: %v\nwant: %s", c[0], err, c[1])
		}
	}
}

func TestPlacement(t *testing.T) {
	for fields, want := range map[string]string{
		`"runs_on":"boardwalk/linux-node"`:                             `"" [] ""`,
		`"runs_on":"boardwalk/linux-python","container":{"image":"i"}`: `"" ["python"] "i"`,
		`"runs_on":{"label":"trestle/linux-python","size":"large"}`:    `"" ["python" "size=large"] ""`,
		`"runs_on":{"kind":"self-hosted","labels":[]}`:                 `"default" [] ""`,
		`"runs_on":{"kind":"self-hosted","pool":"p","labels":["gpu"]}`: `"p" ["gpu"] ""`,
	} {
		pool, labels, image := parse(t, with(fields)).Placement()
		if got := fmt.Sprintf("%q %q %q", pool, labels, image); got != want {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
	}
}

func TestUnsupported(t *testing.T) {
	const want = "triggers[4] (github), triggers[5] (linear), " +
		"triggers[6] (jira), triggers[7] (notion), " +
		"recording (true)"
	f, _ := errors.AsType[*fault.Error](parse(t, full).Unsupported())
	if f == nil || f.Code != fault.Unsupported || !strings.HasSuffix(f.Message, ": "+want) {
		t.Errorf("got %v", f)
	}
	if _, err := descriptor.Parse("w.json", []byte(with(`"notifications":[{"on":"failure","channel":"webhook","target":"example.com"}]`))); err == nil {
		t.Error("a target that is no URL was taken")
	}
	honoured := with(`"concurrency":{"mode":"unlimited"},"egress":{"level":"full"},"recording":false,"resume":false,"workspace":{"persist":false},
		"permissions":{"id_token":"none","contents":"write","artifacts":"none"},"callable_by":{"workflows":["a"]},"container":{"image":"i"}`)
	if err := parse(t, honoured).Unsupported(); err != nil {
		t.Error(err)
	}
}

func TestResolveKey(t *testing.T) {
	input := `{"a":{"b":[7.0,"x"]},"id":12345678901234567891,"no":false,"nil":null,"empty":"","long":"` + strings.Repeat("x", 2000) + `"}`
	for template, want := range map[string]string{
		"":                                      "",
		"$5 {a}":                                "$5 {a}",
		"${input.a.b[0]}/${ input.a.b[1] }":     "7/x",
		"${input.id}-${input.no ?? 'y'}":        "12345678901234567891-false",
		`${input.nil ?? 'a}b'}${input.q??"c"}.`: "a}bc.",
		"${input.a.b[9].c ?? 'd'}":              "d",
	} {
		if got, err := resolveKey(template, []byte(input)); got != want || err != nil {
			t.Errorf("%s = %q, %v; want %q", template, got, err, want)
		}
	}
	for template, want := range map[string]string{
		"${input.nil}": "input.nil, which is missing", "${input.a ?? 'x'}": "not an object",
		"${input.empty}": "between 1 and 1024", "${input.long}": "between 1 and 1024",
		"${input}": "cannot read", "${input.a.trim()}": "cannot read", "${input.a-1}": "cannot read",
		"${input.a ?? ''}": "cannot read", "${input.a || 'x'}": "cannot read", "${input.a": "cannot read",
	} {
		if _, err := resolveKey(template, []byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", template, err, want)
		}
	}
	if got, err := resolveKey("${input.a ?? 'x'}", nil); got != "x" || err != nil {
		t.Errorf("without input: %q, %v", got, err)
	}
}

func TestRepeatableCoversOnlyWhatItLists(t *testing.T) {
	listed := parse(t, full).Repeatable
	for _, c := range []struct {
		host string
		port uint16
		want bool
	}{
		{"DB.example.com.", 5432, true},
		{"db.example.com", 443, false},
		{"a.cache.example.com", 1, true},
		{"cache.example.com", 1, false},
		{"notcache.example.com", 1, false},
		{"[0:0::1]", 80, true},
		{"", 0, false},
	} {
		if got := listed.Covers(c.host, c.port); got != c.want {
			t.Errorf("Covers(%q, %d) = %v", c.host, c.port, got)
		}
	}
	for value, want := range map[string]bool{"true": true, "false": false} {
		if got := parse(t, with(`"repeatable":`+value)).Repeatable.Covers("example.com", 443); got != want {
			t.Errorf("with %s: Covers() = %v", value, got)
		}
	}
	if _, err := descriptor.Parse("w.jsonc", []byte(with(`"repeatable":["https://example.com"]`))); !strings.Contains(fmt.Sprint(err), "without a scheme") {
		t.Errorf("a URL gave %v", err)
	}
}
