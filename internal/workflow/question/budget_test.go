package question_test

import (
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

func TestBudgetAnswers(t *testing.T) {
	type answers = map[string]question.BudgetAnswer
	for _, c := range []struct {
		question   question.Budget
		understood answers
		refused    []string
	}{
		{
			question: question.Budget{About: question.MaxUSD, Cap: 5},
			understood: answers{
				"+$10": {Cap: 15}, "+10$": {Cap: 15}, "+ 10 USD\r\n": {Cap: 15}, "+10 dollars": {Cap: 15}, "+.5": {Cap: 5.5}, " 20.5 ": {Cap: 20.5},
				"$1,000": {Cap: 1000}, "\uFEFF2k": {Cap: 2000}, " Cancel ": {Cancel: true}, "No  cap": {Lift: true},
			},
			refused: []string{"yes", "no", "", "+", "4", "5", "+0", "-10", "+1,5", "+0,500", "+10€", "+10 tokens", "1e9", "inf", "+1 2"},
		},
		{
			question: question.Budget{About: question.MaxTokens, Cap: 5},
			understood: answers{
				"+50 000": {Cap: 50_005}, "+50\u202f000": {Cap: 50_005}, "+50_000 tokens": {Cap: 50_005},
				"+100k": {Cap: 100_005}, "1.5M tokens": {Cap: 1_500_000},
			},
			refused: []string{"+$10", "+10$", "+50.000"},
		},
		{
			question:   question.Budget{About: question.MaxCompute, Cap: 5},
			understood: answers{"+15min": {Cap: 905}, "1H": {Cap: 3600}, "+2 minutes": {Cap: 125}, "+30": {Cap: 35}},
			refused:    []string{"+10 fortnights", "+5ms"},
		},
		{
			question: question.Budget{About: question.Price, Model: "openai/my model"},
			understood: answers{
				"3/15": {Input: 3, Output: 15}, "$0.25 / $2": {Input: 0.25, Output: 2}, "3, 15": {Input: 3, Output: 15},
				"Free": {}, "0": {}, "no cap": {Lift: true}, "cancel": {Cancel: true},
			},
			refused: []string{"3", "3,15", "+$10", "yes", "-1/2"},
		},
	} {
		question, ok := question.BudgetOf(c.question.Entry())
		if !ok || question != c.question {
			t.Fatalf("BudgetOf(%q) = %+v, %v", c.question.Entry(), question, ok)
		}
		for typed, want := range c.understood {
			if got, err := question.Read(typed); got != want || err != nil {
				t.Errorf("%s: Read(%q) = %+v, %v; want %+v", question.About, typed, got, err, want)
			}
		}
		for _, typed := range c.refused {
			if got, err := question.Read(typed); !fault.Is(err, fault.Validation) {
				t.Errorf("%s: Read(%q) = %+v, %v; want a refusal", question.About, typed, got, err)
			}
		}
	}
}
