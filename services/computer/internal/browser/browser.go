// Package browser is one session's Chromium: its tabs, what they show, and what
// can be done to them.
//
// Pages reach the network only through the session's worker, and no file of this
// machine but those that were uploaded. Every command ends in bounded time.
package browser

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/computer/chromium"
)

type args = chromium.Args

// The size of the screen, which no viewport exceeds.
const (
	maxWidth  = 1280
	maxHeight = 800
)

// Worker is the other end of the session.
type Worker interface {
	Dial(ctx context.Context, address string) (net.Conn, error)
	// Save puts a download in the workspace, and returns its path there.
	Save(ctx context.Context, name string, size int64, body io.Reader) (string, error)
}

// Browser is a Chromium with a fresh profile. Its caller runs one Do at a time.
type Browser struct {
	*chromium.Chromium
	dir     string
	timeout time.Duration
	proxy   *proxy
	changed chan struct{}

	mu            sync.Mutex
	worker        Worker
	context       string
	width, height uint32
	tabs          []*tab
	current       *tab
	// targets holds the tab of each DevTools session, a frame's too.
	targets          map[string]*tab
	lastTab, lastRef uint32
	notes            []string
	waits            map[string]wait
	// interrupt ends the command that is under way, and unattended is set if that is a program's.
	interrupt  context.CancelCauseFunc
	unattended bool
	logs
	files
}

// Launch starts a browser with one blank tab, which reaches nothing before Begin.
// A page has the timeout to load or to answer.
func Launch(ctx context.Context, path, dir string, timeout time.Duration) (_ *Browser, err error) {
	b := &Browser{
		dir: dir, timeout: timeout, changed: make(chan struct{}, 1), width: maxWidth, height: maxHeight,
		targets: map[string]*tab{}, waits: map[string]wait{}, files: files{downloads: map[string]*download{}, uploads: map[string]string{}},
	}
	if err := os.Mkdir(filepath.Join(dir, downloadDir), 0o700); err != nil {
		return nil, err
	}
	if b.Chromium, err = chromium.Start(ctx, path, dir, b.hear); err != nil {
		return nil, err
	}
	if b.proxy, err = startProxy(b.dial); err != nil {
		b.Chromium.Close()
		return nil, err
	}
	if err := b.prepare(ctx); err != nil {
		b.Close()
		return nil, fault.New(fault.Unsupported, "Chromium started, but cannot be used: %v", err).WithHint("install a current version")
	}
	return b, nil
}

func (b *Browser) prepare(ctx context.Context) error {
	var made struct{ BrowserContextID string }
	err := b.Call(ctx, "", "Target.createBrowserContext", args{"proxyServer": b.proxy.address, "proxyBypassList": "<-loopback>"}, &made)
	if err != nil {
		return err
	}
	b.locked(func() { b.context = made.BrowserContextID })
	b.Send("", "Target.setAutoAttach", autoAttach("page"))
	err = b.Call(ctx, "", "Browser.setDownloadBehavior", args{
		"behavior": "allowAndName", "browserContextId": made.BrowserContextID, "downloadPath": filepath.Join(b.dir, downloadDir), "eventsEnabled": true,
	}, nil)
	if err != nil {
		return err
	}
	t, err := b.tab(ctx)
	if err != nil {
		return err
	}
	// Chromium takes a proxy's password only when it is challenged, and then keeps it.
	b.Send(t.session, "Fetch.enable", args{"handleAuthRequests": true})
	if err := b.Call(ctx, t.session, "Page.navigate", args{"url": "http://" + greetingHost}, nil); err != nil {
		return err
	}
	if !b.proxy.greeted.Load() {
		return errors.New("it does not use the proxy that it is given")
	}
	b.Send(t.session, "Fetch.disable", nil)
	return b.catchUp(ctx, t)
}

// Begin gives the browser to a session.
func (b *Browser) Begin(worker Worker, width, height uint32) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.worker, b.width, b.height = worker, min(cmp.Or(width, maxWidth), maxWidth), min(cmp.Or(height, maxHeight), maxHeight)
	b.logs, b.notes = logs{}, nil
	clear(b.waits)
	for _, t := range b.tabs {
		b.resize(t)
	}
}

// Close returns when the browser's processes are gone.
func (b *Browser) Close() {
	b.Chromium.Close()
	b.proxy.close()
}

func (b *Browser) locked(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

func (b *Browser) dial(ctx context.Context, address string) (net.Conn, error) {
	var worker Worker
	if b.locked(func() { worker = b.worker }); worker == nil {
		return nil, errors.New("the browser has no session yet")
	}
	return worker.Dial(ctx, address)
}

func failure(format string, a ...any) *fault.Error {
	return fault.New(fault.BrowserError, format, a...)
}

// Screen is a picture of the current tab. It does not wait for a command that is under way.
func (b *Browser) Screen(ctx context.Context) ([]byte, error) {
	var t *tab
	var blocked bool
	if b.locked(func() { t, blocked = b.current, b.asking() != nil }); t == nil || blocked {
		return nil, fault.New(fault.Conflict, "the browser has a dialog open, or no tab").WithHint("try again")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 5*time.Second, fault.New(fault.Conflict, "the page is busy").WithHint("try again"))
	defer cancel()
	png, err := b.screenshot(ctx, t, &computerv1.Screenshot{})
	if err != nil && b.hasCrashed(t) {
		return nil, errCrashed
	}
	return png, explain(err)
}
