package bundle_test

import (
	"slices"
	"testing"
)

func TestOfEvaluationsOnlyWhatTheCodeImportsShips(t *testing.T) {
	built := build(t, files{
		"workflow.jsonc": descriptorWith(`"files":["**"]`), "evals/a.eval.ts": "", "evals/more/b.eval.js": "", "evals/data.csv": "", "evals.md": "",
		"evals/shared.json": "1", "src/index.ts": `import shared from "../evals/shared.json"; export default () => shared;`,
	})
	if want := []string{"evals.md", "evals/shared.json", "src/index.ts", "workflow.jsonc"}; !slices.Equal(built.Files, want) {
		t.Errorf("shipped %q, want %q", built.Files, want)
	}
}
