package blobs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"gocloud.dev/blob"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// bufferedBytes is how much of an object the S3 client reads before it sends any.
const bufferedBytes = 16 << 20

// Uploads writes what clients stream, and bounds the memory that this takes.
//
// A large upload goes to a temporary file first, and only then waits for room. So a
// slow client holds none, and no stream is left unread, which would stall every other
// call on its HTTP/2 connection to the gateway.
type Uploads struct {
	bucket *blob.Bucket
	room   *rpc.BytePool
	// directory is set for a bucket that buffers nothing.
	directory bool
}

// NewUploads returns the one that all of a replica's uploads must share.
func NewUploads(bucket *blob.Bucket) *Uploads {
	return &Uploads{bucket: bucket, room: rpc.NewMessagePool(), directory: bucket.As(new(os.FileInfo))}
}

// Receive stores an org's upload, which may be slow to arrive, if it has the size and the digest.
func (u *Uploads) Receive(ctx context.Context, org, key string, size int64, digest string, body io.Reader) error {
	fill := func(w io.Writer) error {
		sum := sha256.New()
		got, err := io.Copy(io.MultiWriter(w, sum), io.LimitReader(body, size+1))
		if err == nil && (got != size || fmt.Sprintf("sha256:%x", sum.Sum(nil)) != digest) {
			return fault.New(fault.Validation, "the bytes do not match the size and digest in the header").WithHint("send the file again")
		}
		return err
	}
	if !u.needsRoom(size) {
		return Write(ctx, u.bucket, key, fill)
	}
	spool, err := filetree.Spool("")
	if err != nil {
		return Unavailable(err)
	}
	defer spool.Close()
	if err := fill(writer{spool}); err != nil {
		return err
	}
	return u.Copy(ctx, org, key, io.NewSectionReader(spool, 0, size))
}

// Copy is Write for an org's upload that has arrived whole.
func (u *Uploads) Copy(ctx context.Context, org, key string, whole *io.SectionReader) error {
	if u.needsRoom(whole.Size()) {
		room := u.room.Reservation(org)
		defer room.Release()
		if !room.Add(ctx, min(whole.Size(), bufferedBytes)) {
			return Unavailable(ctx.Err())
		}
	}
	return Write(ctx, u.bucket, key, func(w io.Writer) error {
		_, err := io.Copy(w, whole)
		return err
	})
}

func (u *Uploads) needsRoom(size int64) bool { return !u.directory && size > rpc.LargeBytes }
