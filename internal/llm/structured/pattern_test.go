package structured

import (
	"runtime"
	"strings"
	"testing"
)

func TestAPatternIsNotCompiledForEachStringAndOutlivesACollection(t *testing.T) {
	schema, err := Compile(`{"items": {"pattern": "^[a-z]{1,200}$"}}`)
	if err != nil {
		t.Fatal(err)
	}
	names := `["a"` + strings.Repeat(`,"a"`, 999) + `]`
	if allocations := testing.AllocsPerRun(1, func() { err = schema.Check(names) }); err != nil || allocations > 100_000 {
		t.Errorf("1,000 strings took %v allocations: %v", allocations, err)
	}
	runtime.GC()
	if schema.Check(`["b"]`) != nil || schema.Check(`["B"]`) == nil {
		t.Error("after a collection, the pattern matches other strings")
	}
}
