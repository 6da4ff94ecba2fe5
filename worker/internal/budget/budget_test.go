package budget_test

import (
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/budget"
)

func TestAnEvaluatedRunIsMeteredWithNoCapOfItsOwn(t *testing.T) {
	for _, evaluated := range []bool{false, true} {
		b := &budget.Budget{Evaluated: evaluated}
		b.Set(descriptor.Budget{})
		if m := b.Metering(); (m != nil) != evaluated || m.GetRequirePrice() {
			t.Errorf("evaluated is %t, and the metering is %v", evaluated, m)
		}
	}
}
