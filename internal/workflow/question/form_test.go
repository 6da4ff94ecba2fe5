package question_test

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

func TestAnswers(t *testing.T) {
	const (
		choice = `{"kind":"choice","options":["Yes","No"]`
		many   = `{"kind":"multiselect","options":["a","b","c"]`
	)
	for _, c := range [][3]string{
		{`{"kind":"text"}`, `{"value":""}`, `{"value":""}`},
		{`{"kind":"text"}`, `{"values":["a"]}`, "takes one value"},
		{`{"kind":"text","required":true}`, `{"value":" \n"}`, "blank"},
		{choice + `}`, `{"value":" yes"}`, `{"value":"Yes","isOther":false}`},
		{choice + `}`, `{"value":"maybe"}`, `{"value":"maybe","isOther":true}`},
		{choice + `}`, `{"value":"maybe","isOther":false}`, "not an option"},
		{choice + `,"allowOther":false}`, `{"value":"maybe"}`, "not an option"},
		{`{"kind":"text"}`, `{"value":"a","isOther":false}`, "isOther is for a choice"},
		{many + `}`, `{"values":["a"],"isOther":true}`, "isOther is for a choice"},
		{many + `}`, `{}`, `{"values":[]}`},
		{many + `}`, `{"values":["b","A","b","z"]}`, `{"values":["b","a"],"other":"z"}`},
		{many + `}`, `{"values":["y"],"other":"z"}`, "only one value"},
		{many + `,"allowOther":false}`, `{"other":"z"}`, "not an option"},
		{many + `,"min":2}`, `{"values":["a"],"other":"z"}`, `{"values":["a"],"other":"z"}`},
		{many + `,"min":2}`, `{"values":["a","a"]}`, "from 2 to 4"},
		{many + `,"max":1}`, `{"values":["a"],"other":"z"}`, "from 0 to 1"},
		{many + `,"min":5}`, `{}`, "no answer could"},
		{`{"kind":"choice","options":[]}`, `{}`, "1 to 1,000 options"},
		{`{"kind":"text","colour":1}`, `{}`, `unknown field "colour"`},
		{choice + `,"max":1}`, `{}`, "only for multiselect"},
	} {
		answer := &runnerv1.AnswerGateRequest{}
		if err := protojson.Unmarshal([]byte(c[1]), answer); err != nil {
			t.Fatal(err)
		}
		got := ""
		f, err := question.Parse(c[0])
		if err == nil {
			got, err = f.Check(answer)
		}
		if err != nil && !strings.Contains(err.Error(), c[2]) || err == nil && got != c[2] {
			t.Errorf("%s with %s: got %s, %v; want %s", c[0], c[1], got, err, c[2])
		}
	}
}
