package npm

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

// Limits on the whole packages that ship, before they are compressed.
const (
	maxFiles = 200_000
	maxBytes = 1 << 30
)

// A parcel is the files of one package that ships.
type parcel struct {
	*node
	files []file
	size  int64
	// stamp changes when a file does.
	stamp [sha256.Size]byte
	// rebuilt says that the worker runs its install script, so what that made for this machine stays behind.
	rebuilt bool
}

type file struct {
	name       string
	executable bool
}

// private matches the names that ship from no package, as they may hold credentials.
var private = regexp.MustCompile(`^\.(npmrc|yarnrc|yarnrc\.yml|git|git-credentials|env|env\..*|envrc|netrc|aws|ssh)$`)

// list finds a package's files, without the packages that are installed within it.
func (d *disk) list(n *node, rebuilt bool) (*parcel, error) {
	p, about, stamp := &parcel{node: n, rebuilt: rebuilt}, n.installed, sha256.New()
	compiles, publishes := about.compiles(), func(string, bool) bool { return true }
	if source := d.sourceOf(about, map[*installed]bool{}); source != "" {
		publishes = about.publishes(source)
	}
	fmt.Fprintln(stamp, n.place, rebuilt)
	err := fs.WalkDir(os.DirFS(about.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if name == "node_modules" || name == "build" && compiles && exists(filepath.Join(about.dir, "build", "config.gypi")) ||
			private.MatchString(entry.Name()) || !publishes(name, entry.IsDir()) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		if entry.IsDir() {
			return nil
		}
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() { // npm leaves links out of a package too.
			return err
		}
		p.files, p.size = append(p.files, file{name, info.Mode()&0o111 != 0}), p.size+info.Size()
		fmt.Fprintln(stamp, name, info.Size(), info.Mode(), info.ModTime().UnixNano())
		return checkSize(len(p.files), p.size, n)
	})
	stamp.Sum(p.stamp[:0])
	return p, err
}

func checkSize(files int, size int64, largest *node) error {
	if files <= maxFiles && size <= maxBytes {
		return nil
	}
	return fault.New(fault.Validation, "the dependencies that are kept whole pass their limit of %d files or %d MiB at %s%s",
		maxFiles, maxBytes>>20, largest.name, largest.because()).WithHint(`remove a dependency, or install it with "setup"`)
}

func isELF(start []byte) bool { return bytes.HasPrefix(start, []byte("\x7fELF")) }

func isMachO(start []byte) bool { return bytes.HasPrefix(start, []byte("\xcf\xfa\xed\xfe")) }

func (p *parcel) start(f file) []byte {
	opened, err := os.Open(filepath.Join(p.installed.dir, f.name))
	if err != nil {
		return nil // Packing it will say why.
	}
	defer opened.Close()
	start := make([]byte, 4)
	_, _ = io.ReadFull(opened, start)
	return start
}

func (p *parcel) hasMachineCode() bool {
	return slices.ContainsFunc(p.files, func(f file) bool {
		return path.Ext(f.name) == ".node" || f.executable && (isELF(p.start(f)) || isMachO(p.start(f)))
	})
}

// foreignAddon returns an addon of the package, if it has some and none is for Linux.
func (p *parcel) foreignAddon() (addon string) {
	for _, f := range p.files {
		if path.Ext(f.name) == ".node" {
			if addon = f.name; isELF(p.start(f)) {
				return ""
			}
		}
	}
	return addon
}

// lastPacked spares a rebuild the reading and compressing. It holds each workflow's compressed parcels, by their stamps.
var lastPacked sync.Map

// pack returns a gzipped tar of the parcels. Each is compressed apart, which gzip allows, so that it can be used again.
func pack(root string, parcels []*parcel) ([]byte, error) {
	var files int
	var size int64
	for _, p := range parcels {
		files, size = files+len(p.files), size+p.size
		if err := checkSize(files, size, p.node); err != nil {
			return nil, err
		}
	}
	stored, _ := lastPacked.Load(root)
	last, _ := stored.(map[[sha256.Size]byte][]byte)
	parts := make([][]byte, len(parcels))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, p := range parcels {
		if parts[i] = last[p.stamp]; parts[i] == nil {
			group.Go(func() (err error) {
				parts[i], err = compress(p.write)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, fault.New(fault.Validation, "a dependency cannot be read: %v", err).WithHint("run `npm install` in the package")
	}
	packed := map[[sha256.Size]byte][]byte{}
	for i, p := range parcels {
		packed[p.stamp] = parts[i]
	}
	lastPacked.Store(root, packed)
	end, err := compress((*tar.Writer).Close)
	tarball := bytes.Join(append(parts, end), nil)
	if len(tarball) > archive.MaxBytes {
		largest := slices.MaxFunc(parcels, func(a, b *parcel) int { return cmp.Compare(a.size, b.size) })
		return nil, fault.New(fault.Validation, "the dependencies that are kept whole are over %d MiB when compressed; the largest is %s%s",
			archive.MaxBytes>>20, largest.name, largest.because()).WithHint(`remove a dependency, or install it with "setup"`)
	}
	return tarball, err
}

func compress(write func(*tar.Writer) error) ([]byte, error) {
	var out bytes.Buffer
	zw := gzip.NewWriter(&out)
	if err := write(tar.NewWriter(zw)); err != nil {
		return nil, err
	}
	err := zw.Close()
	return out.Bytes(), err
}

func (p *parcel) write(tw *tar.Writer) error {
	for _, f := range p.files {
		data, err := os.ReadFile(filepath.Join(p.installed.dir, f.name))
		if err != nil {
			return err
		}
		if p.rebuilt && isMachO(data) && !strings.Contains(f.name, "darwin") {
			continue // Its script might take that for the worker's.
		}
		if f.name == "package.json" { // It may name a dependency, or its own source, by a URL with a password.
			data = withoutCredentials(data)
		}
		header := &tar.Header{Name: "node_modules/" + p.place + "/" + f.name, Size: int64(len(data)), Mode: 0o644, ModTime: time.Unix(0, 0)}
		if f.executable {
			header.Mode = 0o755
		}
		if err := tw.WriteHeader(header); err != nil {
			return err
		}
		if _, err := tw.Write(data); err != nil {
			return err
		}
	}
	return tw.Flush()
}
