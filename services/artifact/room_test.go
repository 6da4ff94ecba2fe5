package artifact_test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gocloud.dev/blob/memblob"
	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/services/artifact/internal/migrations"
	"github.com/trestle-run/trestle/services/artifact/internal/objects"
	"github.com/trestle-run/trestle/services/artifact/internal/snapshots"
)

// manifestOf lists empty files whose long names compress to almost nothing.
func manifestOf(files int) *snapshot.Manifest {
	m := new(snapshot.Manifest)
	for i := range files {
		m.Entries = append(m.Entries, snapshot.Entry{Path: fmt.Sprintf("%s%04d", strings.Repeat("x", 4000), i), Kind: snapshot.File})
	}
	return m
}

// onSnapshotServer gives a test a server whose pools each fit one large manifest of an org.
// The org's ID is empty, as that of a call with no caller is.
func onSnapshotServer(t *testing.T, test func(*testing.T, *snapshots.Server, orgObjects)) {
	// The process shares one encoder and one decoder, whose channels must not belong to a bubble.
	data, err := manifestOf(1).Encode()
	must(t, err)
	_, err = snapshot.Decode(data)
	must(t, err)
	synctest.Test(t, func(t *testing.T) {
		db, err := database.OpenSQLite(filepath.Join(t.TempDir(), "db"))
		must(t, err)
		defer db.Close()
		must(t, db.Migrate(t.Context(), rpc.Artifact, migrations.FS))
		bucket := memblob.OpenBucket(nil)
		defer bucket.Close()
		store := &objects.Store{DB: db, Bucket: bucket, Quota: 1 << 20, Checking: rpc.NewBytePool(1, 2), Grace: time.Hour, Now: time.Now}
		test(t, &snapshots.Server{Store: store, Reading: rpc.NewBytePool(1, 2)}, orgObjects{Store: store})
	})
}

// wantTook checks how long a call waits, in a bubble's time.
func wantTook(t *testing.T, what string, want time.Duration, call func() error) {
	t.Helper()
	began := time.Now()
	must(t, call())
	if took := time.Since(began); took.Truncate(time.Second) != want {
		t.Errorf("%s took %s, want %s", what, took, want)
	}
}

func TestAManifestThatDecodesLargeWaitsForRoom(t *testing.T) {
	onSnapshotServer(t, func(t *testing.T, _ *snapshots.Server, o orgObjects) {
		put := func(o orgObjects, files int) func() error {
			return func() error {
				_, err := snapshot.Put(t.Context(), o, manifestOf(files))
				return err
			}
		}
		share := o.Checking.Reservation(o.org)
		share.TryAdd(1)
		time.AfterFunc(time.Minute, share.Release)
		wantTook(t, "a small manifest", 0, put(o, 1))
		wantTook(t, "another org's", 0, put(orgObjects{Store: o.Store, org: "other"}, 100))
		wantTook(t, "a large one", time.Minute, put(o, 100))
		wantTook(t, "the next", 0, put(o, 101))
	})
}

// stalledDownload is a client that reads nothing until resume is closed.
type stalledDownload struct {
	grpc.ServerStream
	ctx    context.Context
	resume chan struct{}
}

func (d stalledDownload) Context() context.Context { return d.ctx }

func (d stalledDownload) Send(*artifactv1.DownloadSnapshotResponse) error {
	<-d.resume
	return nil
}

func TestAStalledDownloadHoldsUpOnlyLargeReadsAndNotForLong(t *testing.T) {
	onSnapshotServer(t, func(t *testing.T, server *snapshots.Server, o orgObjects) {
		small, err := snapshot.Put(t.Context(), o, manifestOf(1))
		must(t, err)
		large, err := snapshot.Put(t.Context(), o, manifestOf(100))
		must(t, err)
		diff := func(to string) func() error {
			return func() error {
				_, err := server.DiffSnapshots(t.Context(), &artifactv1.DiffSnapshotsRequest{To: to})
				return err
			}
		}
		client, ended := stalledDownload{ctx: t.Context(), resume: make(chan struct{})}, make(chan error)
		go func() { ended <- server.DownloadSnapshot(&artifactv1.DownloadSnapshotRequest{Snapshot: large}, client) }()
		synctest.Wait()
		wantTook(t, "a large save", 0, func() error {
			_, err := snapshot.Put(t.Context(), o, manifestOf(101))
			return err
		})
		wantTook(t, "a small diff", 0, diff(small))
		wantTook(t, "a large diff", rpc.StallTime, diff(large))
		close(client.resume)
		wantCode(t, <-ended, fault.Unavailable)
	})
}

func TestALargeDiffStatesItsSizeBeforeItIsRead(t *testing.T) {
	onSnapshotServer(t, func(t *testing.T, snapshotServer *snapshots.Server, o orgObjects) {
		o.org = rpc.NewID()
		large, err := snapshot.Put(t.Context(), o, manifestOf(100))
		must(t, err)
		server := rpc.NewServer(func(ctx context.Context, _ rpc.Method) (context.Context, error) { return ctx, nil }, slog.New(slog.DiscardHandler))
		defer server.Stop()
		artifactv1.RegisterSnapshotServiceServer(server, snapshotServer)
		pipe, err := rpc.NewPipe(rpc.Runner)
		must(t, err)
		defer pipe.Close()
		pipe.Attach(server)

		var stated int64
		request, diff := &artifactv1.DiffSnapshotsRequest{OrgId: o.org, To: large}, new(artifactv1.DiffSnapshotsResponse)
		must(t, rpc.InvokeWithRoom(t.Context(), pipe, artifactv1.SnapshotService_DiffSnapshots_FullMethodName, request, diff,
			func(_ context.Context, size int64) error {
				stated = size
				return nil
			}))
		if stated <= rpc.LargeBytes || len(diff.GetChanges()) != 100 {
			t.Errorf("a diff of %d paths is said to have %d bytes", len(diff.GetChanges()), stated)
		}
	})
}
