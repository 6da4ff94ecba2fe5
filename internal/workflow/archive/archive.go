// Package archive is the stored form of a workflow package: a gzipped tar.
//
// The same files always give the same bytes, so a digest identifies a version.
// The manifest comes first, so a reader knows the format before anything else.
// Archives are untrusted: Inspect and Extract apply the same checks, and
// neither reads or writes past the limits.
package archive

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	quickgzip "github.com/klauspost/compress/gzip"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/signature"
)

// Names inside an archive. No shipped file can have one, as they are dot paths.
const (
	ManifestFile  = ".trestle/manifest.json"
	BundleFile    = ".bundle.mjs"
	SourceMapFile = BundleFile + ".map"
	// ModulesPlanFile and ModulesFile hold Modules.
	ModulesPlanFile = ".trestle/npm.json"
	ModulesFile     = ".trestle/npm.tgz"
)

// Format is the newest archive format. Format 2 added the definition, 3 a signature that runs depend on,
// and 4 Modules. A package is written in the oldest that will do, so that older workers can run it.
const Format = 4

// Limits on a package.
const (
	// MaxFiles bounds the shipped files, and also their directories.
	MaxFiles = 10_000
	// MaxBytes bounds the content of all files, the bundle included.
	MaxBytes = 100 << 20
	// MaxArchiveBytes bounds an archive, both compressed and not. It is
	// MaxBytes with room for tar's headers and padding.
	MaxArchiveBytes = 150 << 20
	// MaxReadmeBytes is where Contents.Readme is cut.
	MaxReadmeBytes = 256 << 10
)

// File is one shipped file.
type File struct {
	Path       string // relative, with "/" between directories
	Data       []byte
	Executable bool
}

// Package is what Write stores.
type Package struct {
	Descriptor *descriptor.Descriptor
	Entry      string // the source file that Bundle was built from
	Bundle     []byte
	SourceMap  []byte
	Files      []File
	// Definition is nil for a program.
	Definition json.RawMessage
	// Signature is nil if there is no schema.
	Signature *signature.Signature
	// Modules is nil if every dependency is in the bundle.
	Modules *Modules
	// Hasty compresses in a fifth of the time, to a larger archive with another digest.
	Hasty bool
}

// Modules is the npm packages that are kept whole. They are two files however many they hold,
// which only a worker's set-up opens, in its sandbox.
type Modules struct {
	// Plan is JSON that says what to fetch, link and build.
	Plan []byte
	// Tarball is a gzipped tar of those that ship.
	Tarball []byte
}

type manifest struct {
	Format     int             `json:"format"`
	Descriptor json.RawMessage `json:"descriptor"`
	Entry      string          `json:"entry"`
	Definition json.RawMessage `json:"definition,omitempty"`
	Signature  json.RawMessage `json:"signature,omitempty"`
}

// Write returns the archive of p. The order of p.Files does not matter. Paths
// and sizes that Inspect would refuse are refused here.
func Write(p Package) ([]byte, error) {
	if err := checkEntry(p.Entry); err != nil {
		return nil, err
	}
	var head bytes.Buffer
	enc := json.NewEncoder(&head)
	enc.SetEscapeHTML(false) // keeps the descriptor's canonical text
	m := manifest{1, p.Descriptor.JSON(), p.Entry, p.Definition, p.Signature.JSON()}
	if p.Signature.ShapesRuns() {
		m.Format = 3
	} else if p.Definition != nil {
		m.Format = 2
	}
	if p.Modules != nil {
		m.Format = 4
	}
	if err := enc.Encode(m); err != nil {
		return nil, fmt.Errorf("encode the manifest: %w", err)
	}
	files := append([]File{{Path: BundleFile, Data: p.Bundle}, {Path: SourceMapFile, Data: p.SourceMap}}, p.Files...)
	if p.Modules != nil {
		files = append(files, File{Path: ModulesPlanFile, Data: p.Modules.Plan}, File{Path: ModulesFile, Data: p.Modules.Tarball})
	}
	slices.SortFunc(files, func(a, b File) int { return cmp.Compare(a.Path, b.Path) })
	files = slices.Insert(files, 0, File{Path: ManifestFile, Data: head.Bytes()})

	var seen ledger
	for _, f := range files {
		if err := seen.admit(f.Path, int64(len(f.Data))); err != nil {
			return nil, err
		}
	}
	var archive bytes.Buffer
	var zw io.WriteCloser = gzip.NewWriter(&archive)
	if p.Hasty {
		zw, _ = quickgzip.NewWriterLevel(&archive, quickgzip.BestSpeed) // The level is valid.
	} else if p.Modules != nil {
		zw = quickgzip.NewWriter(&archive) // It passes over what is compressed already, where Go's own takes a second for 30 MB.
	}
	tw := tar.NewWriter(zw)
	for _, f := range files {
		err := tw.WriteHeader(&tar.Header{
			Typeflag: tar.TypeReg, Name: f.Path, Size: int64(len(f.Data)),
			Mode: int64(fileMode(f.Executable)), ModTime: time.Unix(0, 0), Format: tar.FormatPAX,
		})
		if err == nil {
			_, err = tw.Write(f.Data)
		}
		if err != nil {
			return nil, fmt.Errorf("archive %q: %w", f.Path, err)
		}
	}
	if err := cmp.Or(tw.Close(), zw.Close()); err != nil {
		return nil, fmt.Errorf("finish the archive: %w", err)
	}
	return archive.Bytes(), nil
}

// Digest returns "sha256:" and the archive's hash in lower-case hex.
func Digest(archive []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(archive)) }
