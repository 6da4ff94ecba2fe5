// Package examples carries the example workflows, which are also the templates
// of `trestle init`.
package examples

import (
	"embed"
	"io/fs"
	"slices"
)

//go:embed export-report hello fix-the-tests refund-desk ship-feature support-agent triager
var files embed.FS

// Names lists the examples.
func Names() (names []string) {
	entries, _ := files.ReadDir(".") // An embedded root always reads.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Find returns an example's files.
func Find(name string) (fs.FS, bool) {
	sub, err := fs.Sub(files, name)
	return sub, err == nil && slices.Contains(Names(), name)
}
