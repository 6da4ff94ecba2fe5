package screens

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/idna"
	"google.golang.org/grpc/test/bufconn"
)

// assets holds the extensions of what a page may load, by what Chromium says that it is for.
var assets = map[string][]string{
	"image":  {".apng", ".avif", ".bmp", ".gif", ".ico", ".jpeg", ".jpg", ".png", ".svg", ".webp"},
	"style":  {".css"},
	"script": {".js", ".mjs"},
	"font":   {".otf", ".ttf", ".woff", ".woff2"},
}

// fileServer stands in for file: addresses. A page may be a download, and so
// anyone's. It therefore gets the documents that the program has named and the
// assets beside them, and no file as data.
type fileServer struct {
	// host is one that no page can guess. As it is under localhost, Chromium
	// sends the Sec-Fetch headers, which no script can forge.
	host     string
	listener *bufconn.Listener
	root     *os.Root

	mu                 sync.Mutex
	documents, folders map[string]bool
}

func serveFiles(life context.Context, root *os.Root) *fileServer {
	f := &fileServer{
		host: strings.ToLower(rand.Text()) + ".localhost", listener: bufconn.Listen(64 << 10), root: root,
		documents: map[string]bool{}, folders: map[string]bool{},
	}
	server := &http.Server{Handler: f, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(f.listener) }() // Ends with Close.
	context.AfterFunc(life, func() { _ = server.Close() })
	return f
}

// isHost knows the spellings that Chromium does. f may be nil.
func (f *fileServer) isHost(host string) bool {
	if unescaped, err := url.PathUnescape(host); err == nil {
		host = unescaped
	}
	host, _ = idna.Lookup.ToASCII(host) // It maps what it can of a name that is not valid.
	return f != nil && strings.TrimSuffix(host, ".") == f.host
}

// name opens up a document, by its path from the workspace's root.
func (f *fileServer) name(document string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.documents[document], f.folders[path.Dir(document)] = true, true
}

func (f *fileServer) allows(name, site, use string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if use == "document" {
		return f.documents[name] && (site == "none" || site == "same-origin")
	} else if site != "same-origin" || !slices.Contains(assets[use], strings.ToLower(path.Ext(name))) {
		return false
	}
	for ; name != "/" && !strings.HasPrefix(path.Base(name), "."); name = path.Dir(name) {
		if f.folders[path.Dir(name)] {
			return true
		}
	}
	return false
}

func (f *fileServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store") // Or fetch() could read a script from the cache.
	name := path.Clean("/" + r.URL.Path)
	if !f.allows(name, r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Sec-Fetch-Dest")) {
		http.Error(w, "This file is not open to the browser. The program must navigate to it.", http.StatusForbidden)
		return
	}
	// It does not wait on a pipe that the run has left.
	if file, err := f.root.OpenFile(name[1:], os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			http.ServeContent(w, r, name, time.Time{}, file)
			return
		}
	}
	http.Error(w, "There is no such file, and folders are not listed. Give the path of a file.", http.StatusNotFound)
}
