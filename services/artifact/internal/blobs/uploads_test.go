package blobs

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"testing"
	"testing/synctest"

	"gocloud.dev/blob/memblob"

	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// atEnd is an empty reader that calls a function when it is read.
type atEnd func()

func (f atEnd) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestLargeUploadsArriveWholeAndThenWaitForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := memblob.OpenBucket(nil)
		defer bucket.Close()
		u := NewUploads(bucket)
		arrived := make(chan string, 4)
		receive := func(org, key string, size int64) {
			go func() {
				data := make([]byte, size)
				body := io.MultiReader(bytes.NewReader(data), atEnd(func() { arrived <- key }))
				if err := u.Receive(t.Context(), org, key, size, fmt.Sprintf("sha256:%x", sha256.Sum256(data)), body); err != nil {
					t.Error(err)
				}
			}()
			<-arrived
		}
		wantStored := func(key string, want bool) {
			t.Helper()
			synctest.Wait()
			if stored, err := bucket.Exists(t.Context(), key); stored != want || err != nil {
				t.Errorf("the %s upload is stored: %v, %v", key, stored, err)
			}
		}

		for range 4 {
			go func() {
				_ = u.Receive(t.Context(), "a", "stalled", bufferedBytes, "", atEnd(func() { <-t.Context().Done() }))
			}()
		}
		synctest.Wait()
		share := u.room.Reservation("a")
		if !share.TryAdd(rpc.MaxMessageBytes) {
			t.Fatal("stalled clients hold room")
		}
		receive("a", "large", rpc.LargeBytes+1)
		wantStored("large", false)
		receive("a", "small", rpc.LargeBytes)
		wantStored("small", true)
		receive("b", "other org's", rpc.LargeBytes+1)
		wantStored("other org's", true)
		share.Release()
		wantStored("large", true)
	})
}
