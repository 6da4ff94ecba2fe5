package bundle_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"testing"

	"github.com/trestle-run/trestle/internal/app/bundle"
)

func TestACacheChangesNothingThatShips(t *testing.T) {
	t.Parallel()
	start := installed(t, "typescript")
	start["node_modules/plain/index.js"], start["node_modules/plain/index.d.ts"] = "exports.n = 1;", "export const n: number;"
	start["node_modules/whole/index.js"], start["node_modules/whole/package.json"] = "exports.n = __dirname;", `{"name": "whole", "version": "1.0.0"}`
	dir, cached := project(t, start), options
	cached.Cache = &bundle.Cache{OnRead: func(string) {}}
	defer cached.Cache.Close()
	contents := func(opts bundle.Options) string {
		built, err := bundle.Build(dir, opts)
		if err != nil {
			return err.Error()
		}
		zipped, err := gzip.NewReader(bytes.NewReader(built.Archive))
		if err != nil {
			t.Fatal(err)
		}
		tar, err := io.ReadAll(zipped)
		return fmt.Sprint(string(tar), err, built.Warnings)
	}
	const entry = `import type { In } from "./types"; import { n } from "%s"; export default (input: In) => n;`
	var last string
	for i, change := range []files{
		{"src/index.ts": fmt.Sprintf(entry, "plain"), "src/types.ts": "export interface In { a: string }"},
		{"src/types.ts": "export interface In { b: Date }"},
		{"src/index.ts": "export default (;"},
		{"src/index.ts": `export const inputSchema = { type: "string" }; export default () => 1;`},
		{"src/index.ts": `export const inputSchema = { type: "number" }; export default () => 1;`},
		{"src/index.ts": fmt.Sprintf(entry, "whole")},
	} {
		put(t, dir, change)
		got := contents(cached)
		if got == last || got != contents(options) {
			t.Errorf("after change %d, the build is stale, or differs from one with no cache", i)
		}
		last = got
	}
}
