package archive_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

const minimal = `{"slug":"a","triggers":[{"kind":"cron","expr":"* * * * *","input":{"z":"<","a":1}}]}`

func write(t rapid.TB, files ...archive.File) ([]byte, *descriptor.Descriptor) {
	d, err := descriptor.Parse("w", []byte(minimal))
	if err != nil {
		t.Fatal(err)
	}
	tgz, err := archive.Write(archive.Package{Descriptor: d, Entry: "src/index.ts", Bundle: []byte("code"), SourceMap: []byte("{}"), Files: files})
	if err != nil {
		t.Fatal(err)
	}
	return tgz, d
}

func TestRoundTrip(t *testing.T) {
	long := "données/" + strings.Repeat("x", 200)
	tgz, d := write(t, archive.File{Path: long, Data: []byte("1")}, archive.File{Path: "bin/go.sh", Data: []byte("2"), Executable: true},
		archive.File{Path: "Readme.MD", Data: []byte("\uFEFF# Hi\xff")})
	got, err := archive.Inspect(bytes.NewReader(tgz))
	want := &archive.Contents{Descriptor: d, Entry: "src/index.ts", Readme: "# Hi\uFFFD", Files: []string{"Readme.MD", "bin/go.sh", long}}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("Inspect = %+v, %v", got, err)
	}
	dir := filepath.Join(t.TempDir(), "new")
	if err := archive.Extract(bytes.NewReader(tgz), dir); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{archive.BundleFile: "code", archive.SourceMapFile: "{}", long: "1", "bin/go.sh": "2",
		archive.ManifestFile: `{"format":1,"descriptor":` + string(d.JSON()) + `,"entry":"src/index.ts"}` + "\n"} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if string(data) != text {
			t.Fatalf("%s = %q, %v", name, data, err)
		}
		if info, _ := os.Stat(filepath.Join(dir, name)); (info.Mode()&0o100 != 0) != (name == "bin/go.sh") {
			t.Errorf("%s has the mode %v", name, info.Mode())
		}
	}
	if got := archive.Digest([]byte("abc")); got != "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" {
		t.Errorf("Digest = %s", got)
	}
}

func TestOrderDoesNotChangeTheBytes(t *testing.T) {
	files := []archive.File{{Path: "a/b"}, {Path: "a-b"}, {Path: "-"}, {Path: "é"}, {Path: "Z"}}
	want, _ := write(t, files...)
	rapid.Check(t, func(t *rapid.T) {
		if got, _ := write(t, rapid.Permutation(files).Draw(t, "files")...); !bytes.Equal(got, want) {
			t.Fatal("the archives differ")
		}
	})
}

func TestReadmeIsCutBetweenCharacters(t *testing.T) {
	tgz, _ := write(t, archive.File{Path: "README.md", Data: []byte(strings.Repeat("€", archive.MaxReadmeBytes))})
	if got, err := archive.Inspect(bytes.NewReader(tgz)); err != nil || got.Readme != strings.Repeat("€", archive.MaxReadmeBytes/3) {
		t.Errorf("the README is not cut as stated (error: %v)", err)
	}
}

const goodManifest = `{"format":1,"descriptor":` + minimal + `,"entry":"a.ts"}`

const agentManifest = `{"agent":{"manifestSchemaVersion":4,"id":"<a>","capabilities":[]}}`

func declaring(format int, definition string) string {
	return fmt.Sprintf(`{"format":%d,"descriptor":%s,"entry":"a.ts","definition":%s}`, format, minimal, definition)
}

func TestDefinitionIsStoredInFormat2(t *testing.T) {
	_, d := write(t)
	tgz, err := archive.Write(archive.Package{Descriptor: d, Entry: "a.ts", Definition: []byte(agentManifest)})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := archive.Inspect(bytes.NewReader(tgz)); err != nil || string(got.Definition) != agentManifest {
		t.Errorf("Inspect = %+v, %v", got, err)
	}
	dir := t.TempDir()
	err = archive.Extract(bytes.NewReader(tgz), dir)
	if stored, _ := os.ReadFile(filepath.Join(dir, archive.ManifestFile)); !bytes.HasPrefix(stored, []byte(`{"format":2,`)) {
		t.Errorf("stored %s (%v)", stored, err)
	}
}

// forge makes an archive that Write would not. Headers may claim any size.
func forge(manifest string, headers ...tar.Header) []byte {
	var out bytes.Buffer
	zw := gzip.NewWriter(&out)
	tw := tar.NewWriter(zw)
	if manifest != "" {
		_ = tw.WriteHeader(&tar.Header{Name: archive.ManifestFile, Size: int64(len(manifest))})
		_, _ = io.WriteString(tw, manifest)
	}
	for _, h := range headers {
		_ = tw.WriteHeader(&h)
	}
	_ = tw.Close()
	_ = zw.Close()
	return out.Bytes()
}

func TestBadArchives(t *testing.T) {
	with := func(headers ...tar.Header) []byte {
		return forge(goodManifest, append([]tar.Header{{Name: archive.BundleFile}, {Name: archive.SourceMapFile}}, headers...)...)
	}
	good := with()
	flipped := bytes.Clone(good)
	flipped[len(flipped)-6] ^= 1
	for _, c := range []struct {
		tgz  []byte
		want string
	}{
		{nil, "gzipped tar"},
		{good[:len(good)/2], "unexpected EOF"},
		{flipped, "checksum"},
		{forge(""), "has no .trestle/manifest.json"},
		{forge("", tar.Header{Name: "a"}), "must start with"},
		{forge(goodManifest), "has no .bundle.mjs"},
		{forge(`{"entry":["changed"],"format":5}`), "upgrade Trestle"},
		{forge(`{"format":1,"descriptor":` + minimal + `,"entry":"a.ts","signature":{"input":{"schema":{}}}}`), "needs format 3"},
		{forge(declaring(1, agentManifest)), "a definition needs format 2"},
		{forge(declaring(2, "null")), "either an agent, or a workflow"},
		{forge(declaring(2, strings.Replace(agentManifest, ":4", ":3", 1))), "only 4 is read"},
		{forge(declaring(2, strings.Replace(agentManifest, "[]", `[{"id":"s","type":"agent","sandbox":{"image":"node:22"}}]`, 1))), "container.image"},
		{forge(`{"format":1,"descriptor":{"slug":"a"},"entry":"a.ts"}`), "triggers: is required"},
		{forge(strings.Replace(goodManifest, "a.ts", "../a.ts", 1)), "its entry"},
		{with(tar.Header{Name: "../out"}), `".."`},
		{with(tar.Header{Name: "/out"}), "relative"},
		{with(tar.Header{Name: ".env"}), "never ship"},
		{with(tar.Header{Name: "a", Typeflag: tar.TypeSymlink, Linkname: ".."}), "only plain files"},
		{with(tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: archive.BundleFile}), "only plain files"},
		{with(tar.Header{Name: archive.BundleFile}), "twice"},
		{with(tar.Header{Name: "a"}, tar.Header{Name: "a/b/c"}), "twice"},
		{with(tar.Header{Name: "a/b"}, tar.Header{Name: "a"}), "twice"},
		{with(tar.Header{Name: "a", Size: 1<<63 - 1}), "100 MiB"},
		{with(tar.Header{Name: "a", Size: 5}), "unexpected EOF"},
	} {
		_, inspectErr := archive.Inspect(bytes.NewReader(c.tgz))
		parent := t.TempDir()
		for _, err := range []error{inspectErr, archive.Extract(bytes.NewReader(c.tgz), filepath.Join(parent, "dir"))} {
			if f, _ := errors.AsType[*fault.Error](err); f == nil || f.Code != fault.Validation || !strings.Contains(f.Error(), c.want) {
				t.Errorf("got %v, want VALIDATION with %q", err, c.want)
			}
		}
		if entries, _ := os.ReadDir(parent); len(entries) != 1 {
			t.Errorf("%s: Extract wrote outside its directory: %v", c.want, entries)
		}
	}
}

func TestLimits(t *testing.T) {
	headers := []tar.Header{{Name: archive.BundleFile}, {Name: archive.SourceMapFile}}
	for i := range archive.MaxFiles {
		headers = append(headers, tar.Header{Name: fmt.Sprint(i)})
	}
	if _, err := archive.Inspect(bytes.NewReader(forge(goodManifest, headers...))); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	var zeros bytes.Buffer
	zw := gzip.NewWriter(&zeros)
	_, _ = zw.Write(make([]byte, 1<<20))
	_ = zw.Close()
	for want, tgz := range map[string][]byte{
		"10000 files":  forge(goodManifest, append(headers, tar.Header{Name: "more"})...),
		"over 150 MiB": slices.Concat(forge(goodManifest, headers[:2]...), bytes.Repeat(zeros.Bytes(), 1000)),
	} {
		if _, err := archive.Inspect(bytes.NewReader(tgz)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBrokenConnectionIsNotABadPackage(t *testing.T) {
	tgz, _ := write(t)
	_, err := archive.Inspect(io.MultiReader(bytes.NewReader(tgz[:50]), iotest.ErrReader(io.ErrClosedPipe)))
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestExtractDoesNotFollowLinks(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	if err := os.Symlink(outside, filepath.Join(dir, "a")); err != nil {
		t.Fatal(err)
	}
	tgz, _ := write(t, archive.File{Path: "a/b"})
	err := archive.Extract(bytes.NewReader(tgz), dir)
	if entries, _ := os.ReadDir(outside); err == nil || len(entries) > 0 {
		t.Errorf("Extract = %v, and wrote %v", err, entries)
	}
}

// FuzzInspect mutates the tar, as gzip's checksum would stop a mutated archive.
func FuzzInspect(f *testing.F) {
	tgz, _ := write(f, archive.File{Path: "README.md", Data: []byte("hi")})
	zr, _ := gzip.NewReader(bytes.NewReader(tgz))
	seed, _ := io.ReadAll(zr)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var tgz bytes.Buffer
		zw, _ := gzip.NewWriterLevel(&tgz, gzip.NoCompression)
		_, _ = zw.Write(data)
		_ = zw.Close()
		contents, err := archive.Inspect(&tgz)
		if _, isFault := errors.AsType[*fault.Error](err); err != nil && !isFault {
			t.Fatalf("got %v", err)
		}
		if err == nil && slices.ContainsFunc(contents.Files, func(p string) bool { return !fs.ValidPath(p) || archive.Excluded(p) }) {
			t.Fatalf("accepted %q", contents.Files)
		}
	})
}

func TestOfDotPathsOnlyAPluginsSettingsShip(t *testing.T) {
	for name, want := range map[string]bool{
		".mcp.json": true, "v/kit/.mcp.json": true, ".claude-plugin/plugin.json": true, "v/.claude-plugin/servers.json": true,
		".env": false, ".git/.mcp.json": false, "node_modules/a/.mcp.json": false, "v/.claude-plugin/key.pem": false,
		"v/.claude-plugin/.a.json": false, ".v/.claude-plugin/plugin.json": false, "v/.claude-plugin/a/b.json": false,
	} {
		if got := archive.IsPluginSetting(name); got != want {
			t.Errorf("IsPluginSetting(%q) = %v", name, got)
		}
	}
}
