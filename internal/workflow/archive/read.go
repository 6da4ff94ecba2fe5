package archive

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/signature"
)

const maxManifestBytes = descriptor.MaxBytes + definition.MaxBytes + signature.MaxBytes + 64<<10

// Contents describes a valid archive.
type Contents struct {
	Descriptor *descriptor.Descriptor
	Entry      string
	// Readme is the root README.md, in any case: valid UTF-8 without NUL, cut
	// at MaxReadmeBytes.
	Readme string
	// Files are the shipped paths, sorted, without the manifest and the bundle.
	Files []string
	// Definition is valid, or nil for a program.
	Definition json.RawMessage
	// Signature is nil if there is no schema. Its schemas have not been compiled.
	Signature *signature.Signature
}

// Inspect checks an archive as it streams by. A bad archive gives a VALIDATION
// *fault.Error; a failure of r itself is returned wrapped.
func Inspect(r io.Reader) (*Contents, error) {
	var readme []byte
	contents, err := scan(r, func(h *tar.Header, body io.Reader) (err error) {
		if readme == nil && strings.EqualFold(h.Name, "README.md") {
			// UTF-16 takes twice the room.
			readme, err = io.ReadAll(io.LimitReader(body, 2*MaxReadmeBytes+2))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if readme, err = textfile.Decode(readme); err != nil {
		return nil, invalid("its README.md is not text: %v", err)
	}
	text := strings.ToValidUTF8(strings.ReplaceAll(string(readme), "\x00", ""), "\uFFFD")
	contents.Readme = strings.ToValidUTF8(text[:min(len(text), MaxReadmeBytes)], "")
	return contents, nil
}

// Extract unpacks an archive into dir, which it creates if need be, with the
// checks and errors of Inspect. It never replaces a file or writes outside dir.
// After an error, dir holds part of the archive and should be discarded.
func Extract(r io.Reader, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	_, err = scan(r, func(h *tar.Header, body io.Reader) error {
		if err := root.MkdirAll(path.Dir(h.Name), 0o755); err != nil {
			return fmt.Errorf("unpack the package: %w", err)
		}
		f, err := root.OpenFile(h.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode(h.Mode&0o111 != 0))
		if err != nil {
			return fmt.Errorf("unpack the package: %w", err)
		}
		_, err = io.Copy(f, body)
		return cmp.Or(err, f.Close())
	})
	return err
}

// scan checks an archive, and hands each entry that has passed to visit.
func scan(r io.Reader, visit func(*tar.Header, io.Reader) error) (*Contents, error) {
	source := &meter{r: r}
	damaged := func(err error) error {
		if source.failure != nil {
			return fmt.Errorf("read the package: %w", source.failure)
		}
		return invalid("it cannot be read as a gzipped tar: %v", err)
	}
	zr, err := gzip.NewReader(source)
	if err != nil {
		return nil, damaged(err)
	}
	stream := &meter{r: zr}
	tr := tar.NewReader(stream)
	var contents *Contents
	var head manifest
	var seen ledger
	for {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, damaged(err)
		}
		if contents == nil && (h.Name != ManifestFile || h.Size > maxManifestBytes) {
			return nil, invalid("it must start with a %s of at most %d bytes", ManifestFile, maxManifestBytes)
		}
		if h.Typeflag != tar.TypeReg {
			return nil, invalid("%.600q is a link, directory or device, and only plain files are allowed", h.Name)
		}
		if err := seen.admit(h.Name, h.Size); err != nil {
			return nil, err
		}
		body := &meter{r: tr}
		if contents == nil {
			raw, err := io.ReadAll(body)
			if err != nil {
				return nil, damaged(err)
			}
			if contents, err = readManifest(raw, &head); err != nil {
				return nil, err
			}
			body.r = bytes.NewReader(raw)
		}
		if err := visit(h, body); body.failure != nil {
			return nil, damaged(body.failure)
		} else if err != nil {
			return nil, err
		}
		if !isOwn(h.Name) {
			contents.Files = append(contents.Files, h.Name)
		}
	}
	// gzip's checksum comes after the end of the tar.
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return nil, damaged(err)
	}
	for _, name := range []string{ManifestFile, BundleFile, SourceMapFile} {
		if _, ok := seen.isDir[name]; !ok {
			return nil, invalid("it has no %s", name)
		}
	}
	_, hasPlan := seen.isDir[ModulesPlanFile]
	if _, hasModules := seen.isDir[ModulesFile]; hasPlan != hasModules || hasPlan && head.Format < 4 {
		return nil, invalid("%s and %s need each other, and format 4", ModulesPlanFile, ModulesFile)
	}
	slices.Sort(contents.Files)
	return contents, nil
}

func readManifest(raw []byte, m *manifest) (*Contents, error) {
	// A newer format may have changed the other fields, so its number goes first.
	err := json.Unmarshal(raw, m)
	switch {
	case m.Format > Format:
		return nil, fault.New(fault.Validation, "the package has format %d, and this Trestle reads up to format %d", m.Format, Format).
			WithHint("upgrade Trestle here, or build the package with this version")
	case err != nil:
		return nil, invalid("%s: %v", ManifestFile, err)
	case m.Format < 1 || m.Descriptor == nil:
		return nil, invalid("%s needs a format and a descriptor", ManifestFile)
	case m.Format == 1 && m.Definition != nil: // An older Trestle would run it as a program.
		return nil, invalid("a definition needs format 2")
	}
	if err := checkEntry(m.Entry); err != nil {
		return nil, err
	}
	d, err := descriptor.ParseStored("descriptor", m.Descriptor)
	if err != nil {
		return nil, fault.New(fault.Validation, "the package's descriptor is not valid:\n%v", err)
	}
	if m.Definition != nil {
		declared, err := definition.Parse(m.Definition)
		if err == nil {
			err = declared.Unsupported(d)
		}
		if err != nil {
			return nil, err
		}
	}
	signed, err := signature.Parse(m.Signature)
	if err != nil {
		return nil, err
	}
	if m.Format < 3 && signed.ShapesRuns() { // An older Trestle would not enforce it.
		return nil, invalid("a declared schema needs format 3")
	}
	return &Contents{Descriptor: d, Entry: m.Entry, Definition: m.Definition, Signature: signed}, nil
}

// A meter fails once more than MaxArchiveBytes have passed through it. It keeps
// the failure of the reader below, so that the blame goes to the right layer.
type meter struct {
	r       io.Reader
	total   int64
	failure error
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if m.total += int64(n); m.total > MaxArchiveBytes {
		return 0, fmt.Errorf("it is over %d MiB", MaxArchiveBytes>>20)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		m.failure = err
	}
	return n, err
}
