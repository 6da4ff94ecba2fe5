package question_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

// A form that parses can be answered, and hands the program no unlisted value as a listed one.
func FuzzParse(f *testing.F) {
	f.Add(`{"kind":"choice","options":["Yes","No"],"allowOther":false}`, " yes")
	f.Add(`{"kind":"multiselect","options":["a","b"],"min":1,"max":2}`, "c")
	f.Add(`{"kind":"multiselect","options":["a","a"],"min":2,"allowOther":false}`, "a")
	f.Add(`{"kind":"choice","options":[" "],"allowOther":false}`, " ")
	f.Fuzz(func(t *testing.T, text, typed string) {
		parsed, err := question.Parse(text)
		if err != nil || parsed.Kind == question.Text {
			return
		}
		var got struct {
			Value   *string
			Values  []string
			IsOther bool
		}
		if answer, err := parsed.Check(&runnerv1.AnswerGateRequest{Value: &typed}); err == nil {
			if err := json.Unmarshal([]byte(answer), &got); err != nil {
				t.Fatal(err)
			}
		}
		if got.Value != nil && !got.IsOther {
			got.Values = append(got.Values, *got.Value)
		}
		if slices.ContainsFunc(got.Values, func(v string) bool { return !slices.Contains(parsed.Options, v) }) || got.IsOther && !parsed.TakesOther() {
			t.Fatalf("%s took %q as %+v", text, typed, got)
		}
		good := &runnerv1.AnswerGateRequest{Value: &parsed.Options[0]}
		if parsed.Kind == question.Multiselect {
			good = &runnerv1.AnswerGateRequest{}
			if parsed.Min != nil {
				good.Values = append(slices.Compact(slices.Sorted(slices.Values(parsed.Options))), strings.Join(parsed.Options, "")+" or else")[:*parsed.Min]
			}
		}
		if _, err := parsed.Check(good); err != nil {
			t.Fatalf("%s cannot be answered: %v", text, err)
		}
	})
}
