package setup

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redact"
)

// Limits on a result.
const (
	MaxBytes   = 10 << 30
	maxEntries = 1_000_000
)

// size is how much a result holds.
type size struct {
	Entries, Bytes int64
}

func (s *size) add(bytes int64) error {
	s.Entries++
	if s.Bytes += min(bytes, MaxBytes+1); s.Bytes > MaxBytes || s.Entries > maxEntries {
		return fault.New(fault.SetupFailed, "its result is over the limit of %d GiB or %d files", MaxBytes>>30, maxEntries)
	}
	return nil
}

// Made says what a result must not hold.
type Made struct {
	// Secrets knows those that the command was given.
	Secrets *redact.Redactor
	// Gone are the directories that the command had and runs will not, and Inside is the result's own. All are as it saw them.
	Gone   []string
	Inside string
}

// pack writes a directory as a tar in zstd. No process may be able to change it any more.
func pack(ctx context.Context, dir string, made Made, to io.Writer) error {
	zw, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	tw := tar.NewWriter(zw)
	var total size
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, path) // The walk begins at dir.
		header, err := describe(path, name, entry)
		if err != nil {
			return err
		}
		if err := cmp.Or(total.add(header.Size), made.check(header)); err != nil {
			return err
		}
		if err := tw.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
			return err
		}
		return made.copyFile(tw, path, name)
	})
	if err == nil && total.Entries == 1 {
		err = fault.New(fault.SetupFailed, "its command left $SETUP_DIR empty, and nothing else is kept; have it install there")
	}
	if err != nil {
		return errors.Join(err, zw.Close())
	}
	return errors.Join(tw.Close(), zw.Close())
}

// describe also gives a file the mode that it will have on other workers, where its owner can read it.
func describe(path, name string, entry fs.DirEntry) (*tar.Header, error) {
	info, err := entry.Info()
	if err != nil {
		return nil, err
	}
	// Python keeps a source's time in its bytecode, in whole seconds.
	header := &tar.Header{Name: name, ModTime: time.Unix(info.ModTime().Unix(), 0), Mode: 0o755}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
	case info.Mode().IsRegular():
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		if info.Mode()&0o100 == 0 {
			header.Mode = 0o644
		}
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
		return header, err
	default:
		return nil, fault.New(fault.SetupFailed, "$SETUP_DIR/%s is a socket, a pipe or a device, which cannot be stored; remove it at the command's end", name)
	}
	return header, os.Chmod(path, fs.FileMode(header.Mode))
}

func (m Made) check(header *tar.Header) error {
	if secret, found := m.Secrets.Find(header.Name + "\n" + header.Linkname); found {
		return holdsSecret(header.Name, secret)
	}
	target := filepath.Clean(header.Linkname)
	if !filepath.IsAbs(target) {
		target = filepath.Join(m.Inside, filepath.Dir(header.Name), target)
	}
	within := func(dir string) bool { return strings.HasPrefix(target+"/", dir+"/") }
	if header.Typeflag == tar.TypeSymlink && !within(m.Inside) && slices.ContainsFunc(m.Gone, within) {
		return fault.New(fault.SetupFailed, "$SETUP_DIR/%s is a link to %s, which is not kept; put that in $SETUP_DIR too", header.Name, header.Linkname)
	}
	return nil
}

func (m Made) copyFile(to io.Writer, path, name string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var from io.Reader = file
	var secret string
	if len(m.Secrets.Names()) > 0 {
		from = m.Secrets.FixedStream(func(found redact.Span) { secret = found.Name }).Reader(file)
	}
	if _, err := io.Copy(to, from); err != nil || secret == "" {
		return err
	}
	return holdsSecret(name, secret)
}

func holdsSecret(name, secret string) error {
	return fault.New(fault.SetupFailed, "$SETUP_DIR/%s holds the secret %s, which no result may; write it under $HOME, which is not kept", name, secret)
}

// unpack fills an empty directory. What it reads may be damaged, so nothing lands outside dir or past the limits.
func unpack(from io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	zr, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return err
	}
	defer zr.Close()
	var total size
	for tr := tar.NewReader(zr); ; {
		header, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := total.add(header.Size); err != nil {
			return err
		}
		if err := unpackEntry(root, header, tr); err != nil {
			return err
		}
	}
}

func unpackEntry(root *os.Root, header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(header.Name, 0o755)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, header.Name)
	}
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(header.Mode)&0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close(), root.Chtimes(header.Name, header.ModTime, header.ModTime))
}
