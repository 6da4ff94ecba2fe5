// Package dashboard serves the pages of the dashboard. They hold no data: all
// that they show comes from the public API. Their TypeScript is compiled when it
// is first asked for, so building Trestle needs no Node.
package dashboard

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/evanw/esbuild/pkg/api"
)

//go:embed web
var web embed.FS

// policy lets a page run our script alone, and turn text into markup in one place.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types readme"

// Route adds the dashboard to mux.
func Route(mux *http.ServeMux) {
	mux.Handle("GET /{$}", serve("index.html", read))
	mux.Handle("GET /dashboard/style.css", serve("style.css", read))
	mux.Handle("GET /dashboard/icon.svg", serve("icon.svg", read))
	mux.Handle("GET /dashboard/main.js", serve("main.js", compile))
}

func serve(name string, load func(string) ([]byte, error)) http.HandlerFunc {
	content := sync.OnceValues(func() ([]byte, error) { return load(name) })
	return func(w http.ResponseWriter, r *http.Request) {
		data, err := content()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-cache")
		header.Set("ETag", fmt.Sprintf(`"%.8x"`, sha256.Sum256(data)))
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
	}
}

func read(name string) ([]byte, error) { return web.ReadFile(path.Join("web", name)) }

func compile(entry string) ([]byte, error) {
	result := api.Build(api.BuildOptions{
		EntryPoints: []string{entry}, Bundle: true, Format: api.FormatESModule, Target: api.ES2022, AbsWorkingDir: "/", TsconfigRaw: "{}",
		Plugins: []api.Plugin{{Name: "embedded", Setup: func(build api.PluginBuild) {
			build.OnResolve(api.OnResolveOptions{Filter: ".*"}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
				return api.OnResolveResult{Path: strings.TrimSuffix(path.Base(args.Path), ".js") + ".ts", Namespace: "web"}, nil
			})
			build.OnLoad(api.OnLoadOptions{Filter: ".*", Namespace: "web"}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
				raw, err := read(args.Path)
				return api.OnLoadResult{Contents: new(string(raw)), Loader: api.LoaderTS}, err
			})
		}}},
	})
	if len(result.Errors) > 0 {
		return nil, fmt.Errorf("the dashboard does not compile: %s", api.FormatMessages(result.Errors, api.FormatMessagesOptions{}))
	}
	return result.OutputFiles[0].Contents, nil
}
