package artifact_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"gocloud.dev/blob"
	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/artifact"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/packages"
)

func TestDirectory(t *testing.T) {
	bucket, err := artifact.OpenDirectory(filepath.Join(t.TempDir(), "new dir"))
	must(t, err)
	defer bucket.Close()
	testStore(t, packages.Store{Bucket: bucket, Uploads: blobs.NewUploads(bucket)})
}

func TestS3(t *testing.T) {
	server := servers.For(t, servers.StartS3)
	for name, value := range server.ClientEnv() {
		t.Setenv(name, value)
	}
	t.Setenv("AWS_MAX_ATTEMPTS", "1")
	open := func() packages.Store {
		bucket, err := artifact.OpenS3(t.Context(), server.BucketURL())
		must(t, err)
		t.Cleanup(func() { must(t, bucket.Close()) })
		return packages.Store{Bucket: bucket, Uploads: blobs.NewUploads(bucket)}
	}
	store := open()
	testStore(t, store)

	// A failure must never read as a missing package, which would fail its runs.
	org, tgz := rpc.NewID(), newArchive(t, 10)
	put(t, store, org, tgz)
	wantUnavailable := func(store packages.Store) {
		t.Helper()
		_, err := store.Put(t.Context(), org, bytes.NewReader(tgz))
		wantCode(t, err, fault.Unavailable)
		_, err = read(t, store, org, tgz)
		wantCode(t, err, fault.Unavailable)
	}
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	wantUnavailable(open())
	server.Kill()
	wantUnavailable(store)
	must(t, server.Start())
	wantStored(t, store, org, tgz)
}

func TestBucketAddressIsRefusedByName(t *testing.T) {
	for name, value := range (&servers.S3Server{AccessKey: "dummy", SecretKey: "dummy"}).ClientEnv() {
		t.Setenv(name, value)
	}
	for _, address := range []string{"", "trestle", "s3://", "file:///tmp", "s3://trestle?no_such_option=1"} {
		if _, err := artifact.OpenS3(t.Context(), address); err == nil || !strings.Contains(err.Error(), "--bucket-url") {
			t.Errorf("OpenS3(%q) = %v", address, err)
		}
	}
}

func testStore(t *testing.T, store packages.Store) {
	small := newArchive(t, 10)
	t.Run("archives come back as they went in", func(t *testing.T) {
		org := rpc.NewID()
		for _, tgz := range [][]byte{small, newArchive(t, 20<<20)} { // S3 takes the second in parts.
			put(t, store, org, tgz)
			wantStored(t, store, org, tgz)
		}
	})
	t.Run("orgs share nothing", func(t *testing.T) {
		put(t, store, rpc.NewID(), small)
		_, err := read(t, store, rpc.NewID(), small)
		wantCode(t, err, fault.PackageMissing)
	})
	t.Run("a refused upload leaves nothing", func(t *testing.T) {
		org := rpc.NewID()
		for _, upload := range []io.Reader{
			strings.NewReader(""), strings.NewReader("no archive"), bytes.NewReader(small[:len(small)-5]),
			io.MultiReader(bytes.NewReader(small), iotest.ErrReader(fault.New(fault.Validation, "cut off"))),
		} {
			_, err := store.Put(t.Context(), org, upload)
			wantCode(t, err, fault.Validation)
		}
		_, err := store.Put(t.Context(), org, rand.NewChaCha8([32]byte{}))
		wantCode(t, err, fault.LimitExceeded)
		if stored := keys(t, store.Bucket, org); len(stored) > 0 {
			t.Errorf("stored: %q", stored)
		}
	})
	t.Run("equal uploads at once are one package", func(t *testing.T) {
		org := rpc.NewID()
		var uploads errgroup.Group
		for range 3 {
			uploads.Go(func() error {
				_, putErr := store.Put(t.Context(), org, bytes.NewReader(small))
				_, readErr := read(t, store, org, small)
				return errors.Join(putErr, readErr)
			})
		}
		must(t, uploads.Wait())
		if stored := keys(t, store.Bucket, org); len(stored) != 1 {
			t.Errorf("stored: %q", stored)
		}
	})
	t.Run("damage is noticed, and mended by another upload", func(t *testing.T) {
		org := rpc.NewID()
		put(t, store, org, small)
		must(t, store.Bucket.WriteAll(t.Context(), keys(t, store.Bucket, org)[0], newArchive(t, 11), nil))
		_, err := read(t, store, org, small)
		wantCode(t, err, fault.PackageMissing)
		put(t, store, org, small)
		wantStored(t, store, org, small)
	})
}

// archives holds one of each size, as a large one takes seconds to compress under the race detector.
var archives sync.Map

func newArchive(t *testing.T, size int) []byte {
	if tgz, ok := archives.Load(size); ok {
		return tgz.([]byte)
	}
	d, err := descriptor.Parse("workflow.jsonc", []byte(`{"slug":"a","triggers":[{"kind":"manual"}]}`))
	must(t, err)
	// Text that repeats, written again uncompressed: noise takes twenty seconds to compress under the race detector.
	tgz, err := archive.Write(archive.Package{Descriptor: d, Entry: "index.ts", Bundle: bytes.Repeat([]byte("0123456"), size/7+1)[:size], SourceMap: []byte("{}")})
	must(t, err)
	tar, err := gzip.NewReader(bytes.NewReader(tgz))
	must(t, err)
	var out bytes.Buffer
	stored, err := gzip.NewWriterLevel(&out, gzip.NoCompression)
	must(t, err)
	_, err = io.Copy(stored, tar)
	must(t, errors.Join(err, stored.Close()))
	archives.Store(size, out.Bytes())
	return out.Bytes()
}

func put(t *testing.T, store packages.Store, org string, tgz []byte) {
	t.Helper()
	if digest, err := store.Put(t.Context(), org, bytes.NewReader(tgz)); digest != archive.Digest(tgz) || err != nil {
		t.Fatalf("Put() = %q, %v", digest, err)
	}
}

func read(t *testing.T, store packages.Store, org string, tgz []byte) ([]byte, error) {
	r, err := store.Open(t.Context(), org, archive.Digest(tgz))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func wantStored(t *testing.T, store packages.Store, org string, tgz []byte) {
	t.Helper()
	if got, err := read(t, store, org, tgz); !bytes.Equal(got, tgz) || err != nil {
		t.Fatalf("read %d of %d bytes, %v", len(got), len(tgz), err)
	}
}

func keys(t *testing.T, bucket *blob.Bucket, org string) (all []string) {
	objects, _, err := bucket.ListPage(t.Context(), blob.FirstPageToken, 100, &blob.ListOptions{Prefix: "orgs/" + org + "/"})
	must(t, err)
	for _, object := range objects {
		all = append(all, object.Key)
	}
	return all
}

func wantCode(t *testing.T, err error, code string) {
	t.Helper()
	if !fault.Is(err, code) {
		t.Errorf("got %v, want %s", err, code)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
