package run

import "maps"

// Tags are what a run can be found by.
type Tags struct {
	Values map[string]string
	// Changed says that Values has yet to be indexed.
	Changed bool
}

// Add sets checked tags, over any of the same names.
func (t *Tags) Add(values map[string]string) {
	if len(values) == 0 {
		return
	}
	if t.Values == nil {
		t.Values = map[string]string{}
	}
	maps.Copy(t.Values, values)
	t.Changed = true
}
