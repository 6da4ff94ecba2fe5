package evaluation_test

import (
	"slices"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
)

func TestAQuestionGetsTheFirstUnusedAnswerThatFits(t *testing.T) {
	answers := []*runnerv1.CaseAnswer{{Key: "refund", Prompt: "huge"}, {Key: "refund"}, {Prompt: "More?"}, {Prompt: "More?"}}
	var got []int
	for _, q := range [][2]string{{"refund", "small"}, {"refund", "huge"}, {"input-3", "More?"}, {"input-4", "More?"}, {"input-5", "More?"}, {"other", "huge"}} {
		got = append(got, evaluation.Answer(answers, q[0], q[1], func(i int) bool { return slices.Contains(got, i) }))
	}
	if want := []int{1, 0, 2, 3, 3, -1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
