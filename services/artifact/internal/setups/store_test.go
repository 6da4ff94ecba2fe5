package setups_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gocloud.dev/blob/fileblob"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/migrations"
	"github.com/trestle-run/trestle/services/artifact/internal/setups"
)

const (
	body = "0123456789"
	day  = 24 * time.Hour
)

// bench has a quota of one body. The run "dead" has ended.
type bench struct {
	*testing.T
	store *setups.Store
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
	b.store = &setups.Store{
		DB: db, Bucket: bucket, Uploads: blobs.NewUploads(bucket), Quota: 10, Now: func() time.Time { return b.now },
		Alive: func(_ context.Context, a setups.Attempt) error {
			if a.RunID == "dead" {
				return fault.New(fault.AttemptEnded, "over")
			}
			return nil
		},
	}
	return b
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func run(id string) setups.Attempt { return setups.Attempt{Org: "org", RunID: id, Number: 1} }

// claim asks for the key "k", unless req has another, and returns the claim's ID.
func (b *bench) claim(by setups.Attempt, req *artifactv1.ClaimSetupRequest, want string) string {
	b.Helper()
	if req == nil {
		req = &artifactv1.ClaimSetupRequest{}
	}
	if req.GetKey() == "" {
		req.Key = "k"
	}
	got, err := b.store.Claim(b.Context(), by, req)
	b.must(err)
	if got.GetState().String() != "STATE_"+want {
		b.Fatalf("%v got %v, want %s", by, got, want)
	}
	return got.GetId()
}

func (b *bench) put(by setups.Attempt, id, sent string) error {
	header := &artifactv1.SetupHeader{Id: id, Size: int64(len(body)), Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(body)))}
	return b.store.Put(b.Context(), by, header, strings.NewReader(sent))
}

func (b *bench) refused(err error, code string) {
	b.Helper()
	if !fault.Is(err, code) {
		b.Fatalf("got %v, want %s", err, code)
	}
}

func (b *bench) sweepAfter(d time.Duration) {
	b.now = b.now.Add(d)
	b.must(b.store.Sweep(b.Context()))
}

func TestOneOfManyGetsTheClaimEvenFromADeadHolder(t *testing.T) {
	b := newBench(t)
	b.claim(run("dead"), nil, "CLAIMED")
	var claimed atomic.Int32
	var all sync.WaitGroup
	for i := range 50 {
		all.Go(func() {
			got, err := b.store.Claim(t.Context(), run(fmt.Sprint(i)), &artifactv1.ClaimSetupRequest{Key: "k"})
			if got.GetState() == artifactv1.Setup_STATE_CLAIMED {
				claimed.Add(1)
			} else if got.GetState() != artifactv1.Setup_STATE_BUSY {
				t.Error(got, err)
			}
		})
	}
	if all.Wait(); claimed.Load() != 1 {
		t.Errorf("%d got the claim", claimed.Load())
	}
}

func TestOnlyTheHolderStoresAndOnlyItsOrgAndPoolRead(t *testing.T) {
	b := newBench(t)
	id := b.claim(run("a"), nil, "CLAIMED")
	b.must(b.store.Release(t.Context(), run("b"), id, "not mine to fail"))
	b.refused(b.put(run("b"), id, body), fault.Conflict)
	b.refused(b.put(run("a"), id, body[:5]), fault.Validation)
	b.claim(run("b"), nil, "BUSY")
	b.must(b.put(run("a"), id, body))
	b.must(b.put(run("a"), id, body))
	b.must(b.store.Release(t.Context(), run("a"), id, ""))
	b.claim(run("b"), nil, "STORED")
	for _, stranger := range []setups.Attempt{{Org: "other", RunID: "c"}, {Org: "org", Pool: "lab", RunID: "c"}} {
		_, err := b.store.Open(t.Context(), stranger, id)
		b.refused(err, fault.NotFound)
		b.claim(stranger, &artifactv1.ClaimSetupRequest{DamagedId: id}, "CLAIMED")
	}
	b.claim(run("b"), nil, "STORED")
	again := b.claim(run("b"), &artifactv1.ClaimSetupRequest{DamagedId: id}, "CLAIMED")
	b.must(b.put(run("b"), again, body))
}

func TestAResultGoesOnceItIsUnusedAndIsRefunded(t *testing.T) {
	b := newBench(t)
	b.must(b.put(run("a"), b.claim(run("a"), nil, "CLAIMED"), body))
	b.sweepAfter(29 * day)
	b.claim(run("b"), &artifactv1.ClaimSetupRequest{HasCopy: true}, "UNSPECIFIED")
	b.sweepAfter(29 * day)
	b.refused(b.store.Quota.Check(t.Context(), b.store.DB.Querier, "org", 1), fault.StorageLimit)
	b.sweepAfter(2 * day)
	b.sweepAfter(time.Hour)
	if left, _ := os.ReadDir(filepath.Join(b.dir, "orgs/org/setups")); len(left) > 0 {
		t.Errorf("the bucket still has %v", left)
	}
	b.must(b.store.Quota.Check(t.Context(), b.store.DB.Querier, "org", 10))
}

func TestTheResultThatWasUsedLongestAgoMakesRoom(t *testing.T) {
	b := newBench(t)
	b.store.Quota = 20
	key := func(name string) *artifactv1.ClaimSetupRequest {
		b.now = b.now.Add(time.Second)
		return &artifactv1.ClaimSetupRequest{Key: name}
	}
	b.must(b.put(run("a"), b.claim(run("a"), key("used"), "CLAIMED"), body))
	b.must(b.put(run("a"), b.claim(run("a"), key("unused"), "CLAIMED"), body))
	b.claim(run("a"), key("used"), "STORED")
	b.must(b.put(run("a"), b.claim(run("a"), key("new"), "CLAIMED"), body))
	hopeless := func() error { return b.store.Quota.Check(t.Context(), b.store.DB.Querier, "org", 21) }
	b.refused(b.store.WithRoom(t.Context(), "org", 21, hopeless), fault.StorageLimit)
	b.claim(run("a"), key("used"), "STORED")
	b.claim(run("a"), key("unused"), "CLAIMED")
}
