package bundle_test

import (
	"slices"
	"testing"
)

func TestTheCasesOfAnEvaluationNeverShip(t *testing.T) {
	built := build(t, files{"workflow.jsonc": descriptorWith(`"files":["**"]`), "evals/a.eval.ts": "", "evals/more/b.eval.js": "", "evals/data.csv": ""})
	if want := []string{"evals/data.csv", "src/index.ts", "workflow.jsonc"}; !slices.Equal(built.Files, want) {
		t.Errorf("shipped %q, want %q", built.Files, want)
	}
}
