package browser

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/tunnel"
)

const (
	downloadDir = "downloads"
	// maxDownloads is how many may be under way at once.
	maxDownloads = 8
	// A session's downloads, and its uploads, are each at most this many and this large.
	maxFiles = 1000
	maxBytes = 4 << 30
)

// files is what has gone between pages and the workspace.
type files struct {
	downloads            map[string]*download
	begun                int
	downloaded, uploaded int64
	// uploads holds the path of each, by what stands for it.
	uploads map[string]string
}

type download struct {
	name string
	size int64
}

// expectDownload has the command wait for one to begin, unless one has since the count was before.
func (b *Browser) expectDownload(before int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.begun == before {
		b.expect(newDownload, wait{})
	}
}

func (b *Browser) downloadBegan(id, name string) {
	b.done(newDownload)
	if b.begun++; len(b.downloads) == maxDownloads || b.begun > maxFiles {
		b.cancelDownload(id, name, "a session may have 8 under way, and 1,000 in all")
		return
	}
	b.downloads[id] = &download{name: name}
	b.expect(id, wait{})
}

func (b *Browser) cancelDownload(id, name, why string) {
	b.Send("", "Browser.cancelDownload", args{"guid": id, "browserContextId": b.context})
	b.downloadFailed(id, name, why)
}

func (b *Browser) downloadFailed(id, name, why string) {
	b.note("The download of %s failed: %s.", name, why)
	b.log("error", b.notes[len(b.notes)-1])
	delete(b.downloads, id)
	b.done(id)
}

func (b *Browser) downloadMoved(id, state string, size int64) {
	d, path := b.downloads[id], filepath.Join(b.dir, downloadDir, filepath.Base(id))
	if d == nil {
		_ = os.Remove(path) // It may have ended before it could be cancelled.
		return
	}
	grew := size - d.size
	d.size, b.downloaded = size, b.downloaded+grew
	switch {
	case size > tunnel.MaxFileBytes || b.downloaded > maxBytes:
		b.cancelDownload(id, d.name, "a file may have 512 MiB, and a session's downloads 4 GiB")
		_ = os.Remove(path)
	case state == "canceled":
		b.downloadFailed(id, d.name, "its server or its connection gave out")
	case state == "completed":
		b.waits[id] = wait{until: time.Now().Add(maxSettle)}
		go b.deliver(b.worker, id, path, *d)
	case grew > 0:
		b.expect(id, wait{})
	}
}

func (b *Browser) deliver(worker Worker, id, path string, d download) {
	defer os.Remove(path)
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		path, err = worker.Save(context.Background(), d.name, d.size, file)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.downloadFailed(id, d.name, err.Error())
		return
	}
	b.note("Downloaded %s (%d bytes) into the workspace.", path, d.size)
	delete(b.downloads, id)
	b.done(id)
}

// Upload keeps a file until the session ends, as a page may read it at any time.
// It returns what stands for it.
func (b *Browser) Upload(name string, size int64, body io.Reader) (string, error) {
	var full bool
	if b.locked(func() { b.uploaded += size; full = b.uploaded > maxBytes || len(b.uploads) >= maxFiles }); full {
		return "", fault.New(fault.LimitExceeded, "a session may upload 1,000 files, and 4 GiB")
	}
	dir, err := os.MkdirTemp(b.dir, "upload-")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, filepath.Base(filepath.Clean("/"+name)))
	file, err := os.Create(path)
	if err != nil {
		return "", err
	}
	_, err = io.CopyN(file, body, size)
	b.locked(func() { b.uploads[filepath.Base(dir)] = path })
	return filepath.Base(dir), errors.Join(err, file.Close())
}

// fileChooser is an input that is asking for files.
type fileChooser struct {
	session string
	node    int
	single  bool
}

func (b *Browser) attach(ctx context.Context, t *tab, attach *computerv1.Attach) error {
	paths := make([]string, len(attach.GetFiles()))
	for i, id := range attach.GetFiles() {
		if b.locked(func() { paths[i] = b.uploads[id] }); paths[i] == "" {
			return fault.New(fault.Validation, "the file has not been uploaded")
		}
	}
	chooser := make(chan fileChooser, 1)
	b.locked(func() { t.chooser = chooser })
	defer b.locked(func() { t.chooser = nil })
	if err := b.click(ctx, t, &computerv1.Click{Ref: attach.GetRef()}); err != nil {
		return err
	}
	select {
	case input := <-chooser:
		if input.single && len(paths) > 1 {
			return failure("%s takes one file, and was given %d", attach.GetRef(), len(paths)).WithHint("upload one at a time")
		}
		return b.Call(ctx, input.session, "DOM.setFileInputFiles", args{"files": paths, "backendNodeId": input.node}, nil)
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(softWait):
		return failure("%s was clicked, and asked for no file", attach.GetRef()).WithHint("give the reference of a file input, or of the button that opens one")
	}
}
