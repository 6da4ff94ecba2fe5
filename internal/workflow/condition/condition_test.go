package condition_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/condition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

func TestHolds(t *testing.T) {
	input, _ := descriptor.NewInput(`{"action": "opened", "id": 7391054826631904257, "total": 5.5, "n": 2, "labels": [{"name": "Bug"}], "none": null}`).Value()
	for expression, want := range map[string]string{
		`input.action == 'opened' && input.action in ['opened', "closed"]`:         "true",
		`input.id == 7391054826631904257 && input.id != 7391054826631904256`:       "true",
		`input.total > 5 && input.n < 2.5 && input.n == 2.0 && input.none == null`: "true",
		`input.labels.exists(l, l.name.lowerAscii() == 'bug')`:                     "true",
		`headers['X-GitHub-Event'] == 'issues' && 'X-GITHUB-EVENT' in headers`:     "true",
		`input.?missing.orValue('') == '' && !has(input.missing)`:                  "true",
		`input.action.matches('^clos')`:                                            "false",
		`input.missing == 1`:                                                       "no such key: missing",
		`input.action`:                                                             "not true or false",
	} {
		holds, err := condition.Holds(t.Context(), expression, input, map[string]string{"x-github-event": "issues"})
		if got := fmt.Sprint(holds); err != nil && !strings.Contains(err.Error(), want) || err == nil && got != want {
			t.Errorf("%s gave %v, %v; want %s", expression, holds, err, want)
		}
	}
}

func TestCheck(t *testing.T) {
	for expression, want := range map[string]string{
		`input.action = 'opened'`:   "at character 14",
		`input.action === 'opened'`: "not valid CEL",
		`body.action == 'opened'`:   "undeclared reference to 'body'",
		`headers['a']`:              "true or false",
		`input.a.matches('(')`:      "not valid CEL",
		`input.a.all(a, input.b.all(b, input.c.all(c, a + b > c)))`:            "nest fewer loops",
		`input.commits.exists(c, c.modified.exists(f, f.startsWith('docs/')))`: "<nil>",
	} {
		if got := fmt.Sprint(condition.Check(expression)); !strings.Contains(got, want) {
			t.Errorf("%s: %s; want %s", expression, got, want)
		}
	}
}

func TestALargeInputCannotMakeAConditionRunOn(t *testing.T) {
	input, _ := descriptor.NewInput(`[` + strings.Repeat("1,", 20_000) + `1]`).Value()
	if _, err := condition.Holds(t.Context(), `input.all(a, input.all(b, a == b))`, input, nil); !errors.Is(err, condition.ErrTooCostly) {
		t.Errorf("got %v", err)
	}
}
