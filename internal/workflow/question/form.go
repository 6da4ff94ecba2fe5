// Package question is the three ways in which a gate asks, and what each accepts.
package question

import (
	"encoding/json"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// The kinds of form.
const (
	Text        = "text"
	Choice      = "choice"
	Multiselect = "multiselect"
)

const maxOptions = 1000

// Refused begins the message about an answer that does not fit its question.
const Refused = "the answer is refused, and the question stays open: "

// Form is a valid form.
type Form struct {
	Kind        string   `json:"kind"`
	Multiline   bool     `json:"multiline,omitempty"`
	Placeholder string   `json:"placeholder,omitempty"`
	Required    bool     `json:"required,omitempty"`
	Options     []string `json:"options,omitempty"`
	AllowOther  *bool    `json:"allowOther,omitempty"`
	OtherLabel  string   `json:"otherLabel,omitempty"`
	Min         *int     `json:"min,omitempty"`
	Max         *int     `json:"max,omitempty"`
}

// Parse fails with a VALIDATION error.
func Parse(text string) (f Form, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	problem := ""
	switch err := decoder.Decode(&f); {
	case err != nil:
		problem = strings.TrimPrefix(err.Error(), "json: ")
	case f.Kind != Text && f.Kind != Choice && f.Kind != Multiselect:
		problem = `kind must be "text", "choice" or "multiselect"`
	case f.Kind == Text && (f.Options != nil || f.AllowOther != nil || f.OtherLabel != ""):
		problem = "options, allowOther and otherLabel are not for text"
	case f.Kind != Text && (f.Multiline || f.Required || f.Placeholder != ""):
		problem = "multiline, placeholder and required are only for text"
	case f.Kind != Multiselect && (f.Min != nil || f.Max != nil):
		problem = "min and max are only for multiselect"
	case f.Kind != Text && (len(f.Options) == 0 || len(f.Options) > maxOptions || slices.ContainsFunc(f.Options, blank)):
		problem = "it needs 1 to 1,000 options, none of them blank"
	case f.least() < 0 || f.least() > f.most():
		problem = "no answer could have from min to max values"
	default:
		return f, nil
	}
	return f, fault.New(fault.Validation, "the question's input is not a valid form: %s", problem).
		WithHint(`write it like {kind: "text"} or {kind: "choice", options: ["yes", "no"]}`)
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

// TakesOther reports whether an answer may be off the list.
func (f Form) TakesOther() bool { return f.AllowOther == nil || *f.AllowOther }

func (f Form) least() int {
	if f.Min == nil {
		return 0
	}
	return *f.Min
}

func (f Form) most() int {
	most := len(slices.Compact(slices.Sorted(slices.Values(f.Options))))
	if f.TakesOther() {
		most++
	}
	if f.Max != nil {
		return min(most, *f.Max)
	}
	return most
}

// option finds a typed value in the list: exactly, or else as the only option
// that differs from it in case and outer spaces alone.
func (f Form) option(value string) (string, bool) {
	if slices.Contains(f.Options, value) {
		return value, true
	}
	near := slices.DeleteFunc(slices.Clone(f.Options), func(option string) bool {
		return !strings.EqualFold(strings.TrimSpace(option), strings.TrimSpace(value))
	})
	if len(near) != 1 {
		return value, false
	}
	return near[0], true
}

// Check returns the JSON that the program gets, or a VALIDATION error.
func (f Form) Check(answer *runnerv1.AnswerGateRequest) (string, error) {
	var result any
	var err error
	switch value := answer.GetValue(); {
	case f.Kind == Text && answer.IsOther != nil, f.Kind == Multiselect && answer.GetIsOther():
		err = f.refuse("isOther is for a choice, and this is a %s question", f.Kind)
	case f.Kind == Multiselect:
		result, err = f.checkMany(answer)
	case f.Kind == Choice && answer.Value == nil && len(answer.GetValues()) == 0 && !blank(answer.GetOther()):
		result, err = f.checkOne(&runnerv1.AnswerGateRequest{Value: &answer.Other, IsOther: new(true)})
	case answer.Value == nil || len(answer.GetValues()) > 0 || answer.GetOther() != "":
		err = f.refuse("it takes one value")
	case blank(value) && (f.Required || f.Kind == Choice):
		err = f.refuse("it must not be blank")
	case f.Kind == Text:
		result = map[string]string{"value": value}
	default:
		result, err = f.checkOne(answer)
	}
	text, _ := json.Marshal(result) // It holds only strings.
	return string(text), err
}

func (f Form) refuse(format string, args ...any) error {
	err := fault.New(fault.Validation, Refused+format, args...)
	if f.Kind == Text {
		return err
	}
	return err.WithHint("the options are %.2000q", f.Options)
}

func (f Form) checkOne(answer *runnerv1.AnswerGateRequest) (any, error) {
	value, listed := f.option(answer.GetValue())
	if answer.GetIsOther() {
		value, listed = answer.GetValue(), false
	}
	if !listed && (!f.TakesOther() || answer.IsOther != nil && !answer.GetIsOther()) {
		return nil, f.refuse("%.200q is not an option", value)
	}
	return struct {
		Value   string `json:"value"`
		IsOther bool   `json:"isOther"`
	}{value, !listed}, nil
}

func (f Form) checkMany(answer *runnerv1.AnswerGateRequest) (any, error) {
	picked, others, given := []string{}, []string{}, answer.GetValues()
	if answer.Value != nil {
		given = append(slices.Clone(given), answer.GetValue())
	}
	for _, typed := range given {
		if value, listed := f.option(typed); !listed {
			others = append(others, typed)
		} else if !slices.Contains(picked, value) {
			picked = append(picked, value)
		}
	}
	others = slices.DeleteFunc(append(others, answer.GetOther()), blank)
	switch count := len(picked) + len(others); {
	case len(others) > 0 && (!f.TakesOther() || answer.IsOther != nil && !answer.GetIsOther()):
		return nil, f.refuse("%.200q is not an option", others[0])
	case len(others) > 1:
		return nil, f.refuse("only one value may be off the list")
	case count < f.least() || count > f.most():
		return nil, f.refuse("it has %d values, and needs from %d to %d", count, f.least(), f.most())
	}
	return struct {
		Values []string `json:"values"`
		Other  string   `json:"other,omitempty"`
	}{picked, strings.Join(others, "")}, nil
}
