package files_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gocloud.dev/blob/fileblob"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/files"
	"github.com/trestle-run/trestle/services/artifact/internal/migrations"
)

const body = "0123456789"

// bench has a quota of one body.
type bench struct {
	*testing.T
	store *files.Store
	dir   string
	now   time.Time
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, dir: t.TempDir(), now: time.Now()}
	db, err := database.OpenSQLite(filepath.Join(t.TempDir(), "db"))
	b.must(err)
	b.must(db.Migrate(t.Context(), "artifact", migrations.FS))
	bucket, err := fileblob.OpenBucket(b.dir, &fileblob.Options{Metadata: fileblob.MetadataDontWrite, NoTempDir: true})
	b.must(err)
	t.Cleanup(func() { _, _ = db.Close(), bucket.Close() })
	b.store = &files.Store{
		DB: db, Bucket: bucket, Uploads: blobs.NewUploads(bucket), Quota: 10, Now: func() time.Time { return b.now },
		WithRoom: func(_ context.Context, _ string, _ int64, charge func() error) error { return charge() },
	}
	return b
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) put(key string, from io.Reader) error {
	_, err := b.store.Put(b.Context(), &files.File{Org: "org", RequestID: key, Artifact: &artifactv1.Artifact{
		RunId: "run", Size: int64(len(body)), Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(body))),
	}}, from, func(context.Context) error { return nil })
	return err
}

// hang leaves an upload half done, as a replica that died would, until finish.
func (b *bench) hang(key string) (finish func() error) {
	r, w := io.Pipe()
	done := make(chan error)
	go func() { done <- b.put(key, r) }()
	_, err := io.WriteString(w, body[:5])
	b.must(err)
	return func() error {
		_, _ = io.WriteString(w, body[5:])
		_ = w.Close()
		return <-done
	}
}

// want sweeps, and counts what can be read and what is on disk.
func (b *bench) want(readable, onDisk int) {
	b.Helper()
	b.must(b.store.Sweep(b.Context()))
	listed, err := b.store.List(b.Context(), files.Filter{Org: "org"}, "Z", 10)
	b.must(err)
	if found, _ := os.ReadDir(filepath.Join(b.dir, "orgs/org/artifacts")); len(listed) != readable || len(found) != onDisk {
		b.Fatalf("%d readable and %v on disk, want %d and %d", len(listed), found, readable, onDisk)
	}
}

func TestDeadUploadIsSweptAndRefunded(t *testing.T) {
	b := newBench(t)
	finish := b.hang("")
	b.want(0, 1)
	if err := b.put("", strings.NewReader(body)); !fault.Is(err, fault.StorageLimit) {
		t.Errorf("beside an open upload: %v", err)
	}
	b.now = b.now.Add(time.Hour)
	b.want(0, 0)
	b.must(b.put("", strings.NewReader(body)))
	if finish() == nil {
		t.Error("a swept upload was stored")
	}
	b.now = b.now.AddDate(50, 0, 0)
	b.want(1, 1)
}

func TestRepeatTakesOverFromAnOpenUpload(t *testing.T) {
	b := newBench(t)
	finish := b.hang("key")
	b.must(b.put("key", strings.NewReader(body)))
	if err := finish(); !fault.Is(err, fault.Conflict) {
		t.Errorf("the first upload: %v", err)
	}
	b.want(1, 1)
}

func TestUploadOfADeletedRunLeavesNothing(t *testing.T) {
	b := newBench(t)
	finish := b.hang("")
	b.must(b.store.Delete(t.Context(), "org", files.Selection{RunIDs: []string{"run"}}))
	if err := finish(); !fault.Is(err, fault.Conflict) {
		t.Errorf("the upload: %v", err)
	}
	b.want(0, 0)
	b.must(b.put("", strings.NewReader(body)))
}

func TestRetentionSparesWhatIsYounger(t *testing.T) {
	b := newBench(t)
	b.store.Retention = time.Hour
	b.must(b.put("", strings.NewReader(body)))
	b.now = b.now.Add(59 * time.Minute)
	b.want(1, 1)
	b.now = b.now.Add(2 * time.Minute)
	b.want(0, 0)
}

func TestARunHasAtMostTenThousandArtifacts(t *testing.T) {
	b := newBench(t)
	b.store.Quota = 100
	err := b.store.DB.Write(t.Context(), `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9999)
		INSERT INTO artifact_files SELECT 'old' || i, 'org', 'run', 1, '', '', '', '', 0, '', '', '', '', 0, 'stored', 0 FROM n`)
	b.must(err)
	b.must(b.put("last", strings.NewReader(body)))
	if err := b.put("", strings.NewReader(body)); !fault.Is(err, fault.LimitExceeded) {
		t.Errorf("one more: %v", err)
	}
	b.must(b.put("last", strings.NewReader(body))) // A repeat adds none.
	b.must(b.store.Delete(t.Context(), "org", files.Selection{IDs: []string{"old1"}}))
	b.must(b.put("", strings.NewReader(body)))
}

func TestAListLoadsNoMoreThanAPage(t *testing.T) {
	b := newBench(t)
	b.store.Quota *= 4
	for range 4 {
		b.must(b.put("", strings.NewReader(body)))
	}
	b.must(b.store.DB.Write(t.Context(), `UPDATE artifact_files SET metadata_json = $1`, strings.Repeat(" ", 1<<20)))
	if found, err := b.store.List(t.Context(), files.Filter{Org: "org"}, "Z", 50); len(found) != 2 || err != nil {
		t.Errorf("loaded %d artifacts, %v", len(found), err)
	}
}
