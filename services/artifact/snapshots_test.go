package artifact_test

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/services/artifact"
	"github.com/trestle-run/trestle/services/artifact/internal/migrations"
	"github.com/trestle-run/trestle/services/artifact/internal/objects"
)

// orgObjects is one scope's view of an org's part of the store, as a snapshot.Store.
type orgObjects struct {
	*objects.Store
	org, scope string
}

func (o orgObjects) caller() objects.Caller { return objects.Caller{Org: o.org, Scope: o.scope} }

func (o orgObjects) Get(ctx context.Context, digest string) ([]byte, error) {
	return o.Store.Get(ctx, o.caller(), digest)
}

func (o orgObjects) CheckRoom(context.Context, int64) error { return nil }

func (o orgObjects) PutPack(ctx context.Context, digest string, data []byte) error {
	return o.Store.PutPack(ctx, o.caller(), digest, data)
}

func (o orgObjects) PutManifest(ctx context.Context, digest string, data []byte) error {
	return o.Store.PutManifest(ctx, o.caller(), digest, data)
}

func captureOf(t *testing.T, text string) *snapshot.Capture {
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	defer root.Close()
	must(t, root.WriteFile("file", []byte(text), 0o644))
	capture, err := snapshot.Take(t.Context(), root, snapshot.Everything, snapshot.Empty(), t.TempDir())
	must(t, err)
	t.Cleanup(capture.Close)
	return capture
}

func indexOf(t *testing.T) (*os.Root, *snapshot.Index) {
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	index := snapshot.NewIndex(snapshot.IndexConfig{Root: root, Key: func() (cipher.Block, error) { return aes.NewCipher(make([]byte, 32)) }})
	t.Cleanup(func() {
		index.Close()
		root.Close()
	})
	return root, index
}

func (o orgObjects) save(ctx context.Context, name string, capture *snapshot.Capture) (string, error) {
	if err := capture.Upload(ctx, o); err != nil {
		return "", err
	}
	digest, err := snapshot.Put(ctx, o, capture.Manifest)
	if err != nil {
		return "", err
	}
	return digest, o.Hold(ctx, o.org, name, digest)
}

func (o orgObjects) readAll(ctx context.Context, digest string) error {
	m, err := snapshot.Load(ctx, o, digest)
	if err != nil {
		return err
	}
	return snapshot.WriteTar(ctx, o, m, io.Discard)
}

func TestSnapshotsOnSQLite(t *testing.T) {
	db, err := database.OpenSQLite(filepath.Join(t.TempDir(), "db"))
	must(t, err)
	testSnapshots(t, db)
}

func TestSnapshotsOnPostgres(t *testing.T) {
	db, err := database.OpenPostgres(servers.Postgres(t), 10)
	must(t, err)
	testSnapshots(t, db)
}

func testSnapshots(t *testing.T, db *database.DB) {
	defer db.Close()
	ctx, dir := t.Context(), t.TempDir()
	must(t, db.Migrate(ctx, rpc.Artifact, migrations.FS))
	bucket, err := artifact.OpenDirectory(dir)
	must(t, err)
	defer bucket.Close()
	var ahead atomic.Int64
	store := &objects.Store{
		DB: db, Bucket: bucket, Quota: 1 << 20, Checking: rpc.NewMessagePool(), Grace: time.Hour,
		Now: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) },
	}
	sweepLater := func() error {
		ahead.Add(int64(2 * time.Hour))
		return store.Sweep(ctx)
	}
	wantNothingLeft := func(t *testing.T, o orgObjects) {
		must(t, sweepLater())
		files, err := filepath.Glob(filepath.Join(dir, "orgs", o.org, "*", "*"))
		must(t, err)
		if err := store.Quota.Check(ctx, db.Querier, o.org, int64(store.Quota)); err != nil || len(files) > 0 {
			t.Errorf("left %v; %v", files, err)
		}
	}

	t.Run("a snapshot lasts while any reference holds it", func(t *testing.T) {
		o, stranger, capture := orgObjects{store, rpc.NewID(), "a"}, orgObjects{store, rpc.NewID(), "a"}, captureOf(t, "text")
		digest, err := o.save(ctx, "runs/1/a", capture)
		must(t, errors.Join(err, o.Hold(ctx, o.org, "runs/1/b", digest), o.Hold(ctx, o.org, "runs/10/a", digest)))
		wantCode(t, stranger.readAll(ctx, digest), fault.NotFound)
		_, err = snapshot.Put(ctx, stranger, capture.Manifest)
		wantCode(t, err, fault.NotFound)
		must(t, errors.Join(o.Release(ctx, o.org, []string{"runs/1/"}), sweepLater(), o.readAll(ctx, digest)))
		must(t, o.Release(ctx, o.org, []string{"runs/10/a"}))
		wantNothingLeft(t, o)
		wantCode(t, o.Hold(ctx, o.org, "late", digest), fault.NotFound)
	})

	t.Run("no recording is given up for bytes that cannot fit", func(t *testing.T) {
		o, noise := orgObjects{store, rpc.NewID(), "a"}, func() string {
			data := make([]byte, 300<<10)
			_, _ = rand.Read(data) // It never fails.
			return string(data)
		}
		saved, err := o.save(ctx, "save", captureOf(t, noise()))
		must(t, err)
		recorded, err := o.save(ctx, "recording", captureOf(t, noise()))
		must(t, errors.Join(err, captureOf(t, noise()).Upload(ctx, o)))
		short := *store
		short.Lasting = func(context.Context, string) ([]string, error) { return []string{saved}, nil }
		short.GiveUp = func(ctx context.Context, org string, _ uint32) (uint32, error) {
			return 0, store.Release(ctx, org, []string{"recording"})
		}
		room := func(bytes int64) error {
			return short.WithRoom(ctx, o.org, bytes, func() error { return store.Quota.Check(ctx, db.Querier, o.org, bytes) })
		}
		wantCode(t, room(500<<10), fault.StorageLimit)
		must(t, errors.Join(o.readAll(ctx, recorded), room(400<<10)))
		wantCode(t, o.readAll(ctx, recorded), fault.NotFound)
		must(t, o.Release(ctx, o.org, []string{"save"}))
		wantNothingLeft(t, o)
	})

	t.Run("a snapshot of format 2 keeps those that it builds on", func(t *testing.T) {
		o := orgObjects{store, rpc.NewID(), "a"}
		root, index := indexOf(t)
		var digest string
		for _, name := range []string{"first", "second", "third"} {
			must(t, root.WriteFile(name, []byte(name), 0o644))
			tree, err := index.Now()
			must(t, err)
			batch, err := index.Capture(ctx, tree)
			must(t, err)
			digest, err = batch.Store(ctx, o, func(ctx context.Context, digest string) error { return o.Hold(ctx, o.org, "last", digest) })
			batch.Close()
			must(t, errors.Join(err, sweepLater()))
		}
		root, index = indexOf(t)
		tree, err := index.Load(ctx, index.Reader(o), digest, "")
		must(t, err)
		_, err = index.Apply(ctx, index.Reader(o), tree)
		must(t, err)
		if text, err := root.ReadFile("first"); string(text) != "first" {
			t.Errorf("the first file reads %q, %v", text, err)
		}

		// Another scope cannot build on them, even with the newest pack and manifest in hand.
		staging := orgObjects{store, o.org, "staging"}
		manifest, err := o.Get(ctx, digest)
		must(t, err)
		packs, _, err := snapshot.Needs(manifest)
		must(t, err)
		pack, err := o.Get(ctx, packs[0])
		must(t, errors.Join(err, staging.PutPack(ctx, packs[0], pack)))
		wantCode(t, staging.PutManifest(ctx, digest, manifest), fault.NotFound)
		must(t, o.Release(ctx, o.org, []string{"last"}))
		wantNothingLeft(t, o)
	})

	t.Run("a scope uses only the bytes that it has uploaded", func(t *testing.T) {
		o, capture := orgObjects{store, rpc.NewID(), "production"}, captureOf(t, "text")
		staging, member := orgObjects{store, o.org, "staging"}, orgObjects{store, o.org, ""}
		digest, err := o.save(ctx, "saves/1", capture)
		must(t, errors.Join(err, member.readAll(ctx, digest)))
		for _, known := range append(capture.Packs(), digest) {
			_, err := staging.Get(ctx, known)
			wantCode(t, err, fault.NotFound)
		}
		_, err = snapshot.Put(ctx, staging, capture.Manifest)
		wantCode(t, err, fault.NotFound)
		_, err = staging.save(ctx, "saves/2", capture)
		must(t, errors.Join(err, staging.readAll(ctx, digest), o.readAll(ctx, digest), o.Release(ctx, o.org, []string{"saves/"})))
		wantNothingLeft(t, o)
	})

	t.Run("an unfinished save lasts for its grace", func(t *testing.T) {
		o, capture := orgObjects{store, rpc.NewID(), "a"}, captureOf(t, "text")
		must(t, errors.Join(capture.Upload(ctx, o), store.Sweep(ctx)))
		_, err := snapshot.Put(ctx, o, capture.Manifest)
		must(t, err)
		wantCode(t, o.PutPack(ctx, snapshot.Digest([]byte("a")), []byte("b")), fault.Validation)
		big := make([]byte, store.Quota)
		wantCode(t, o.PutPack(ctx, snapshot.Digest(big), big), fault.StorageLimit)
		wantNothingLeft(t, o)
	})

	t.Run("sweeps may refuse a save but never break one", func(t *testing.T) {
		o := orgObjects{store, rpc.NewID(), "a"}
		var savers, sweepers errgroup.Group
		var over atomic.Bool
		for range 2 {
			sweepers.Go(func() (err error) {
				for ; err == nil && !over.Load(); time.Sleep(5 * time.Millisecond) {
					err = store.Sweep(ctx)
				}
				return err
			})
		}
		for i := range 3 {
			name, capture := fmt.Sprint("saves/", i), captureOf(t, "one pack for all")
			savers.Go(func() error {
				for landed := 0; landed < 15; {
					digest, err := o.save(ctx, name, capture)
					if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Unavailable) { // A worker tries again.
						continue
					}
					if err := errors.Join(err, sweepLater(), o.readAll(ctx, digest), o.Release(ctx, o.org, []string{name})); err != nil {
						return err
					}
					landed++
				}
				return nil
			})
		}
		err := savers.Wait()
		over.Store(true)
		must(t, errors.Join(err, sweepers.Wait()))
		wantNothingLeft(t, o)
	})
}
