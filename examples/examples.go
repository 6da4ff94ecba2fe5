// Package examples carries the example workflows, which are also the templates
// of `trestle init`.
package examples

import (
	"embed"
	"io/fs"
	"slices"
)

// chart-report's files are named, so that what an `npm install` leaves there stays out.
//
//go:embed chart-report/README.md chart-report/chart.py chart-report/package.json chart-report/package-lock.json
//go:embed chart-report/requirements.txt chart-report/src chart-report/workflow.jsonc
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
