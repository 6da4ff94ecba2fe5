package files

import (
	"fmt"
	"slices"

	"github.com/trestle-run/trestle/internal/platform/redact"
)

// protectSecrets fails if text really holds a secret that one of markers names.
// The model saw only the marker, and would destroy the secret by writing it back.
func protectSecrets(r *redact.Redactor, text string, markers []string) error {
	if len(markers) == 0 {
		return nil
	}
	for _, name := range without(r.Markers(r.String(text)), r.Markers(text)) {
		if slices.Contains(markers, name) {
			return fmt.Errorf("[redacted:%s] only stands for a secret that the file holds, so nothing was changed; "+
				"use edit on the text around it, and leave the marker out of old_string and new_string", name)
		}
	}
	return nil
}

// without returns names less one occurrence for each in remove.
func without(names, remove []string) []string {
	counts := map[string]int{}
	for _, name := range remove {
		counts[name]++
	}
	return slices.DeleteFunc(names, func(name string) bool {
		counts[name]--
		return counts[name] >= 0
	})
}

// maskLines masks text and keeps its lines' numbers.
func maskLines(r *redact.Redactor, text string) string {
	stream := r.LineStream()
	return stream.Write(text) + stream.Flush()
}
