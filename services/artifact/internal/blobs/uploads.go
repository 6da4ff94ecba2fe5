package blobs

import (
	"context"
	"io"
	"os"

	"gocloud.dev/blob"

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

// Receive is Write for an org's upload of size bytes, which fill may be slow to write.
func (u *Uploads) Receive(ctx context.Context, org, key string, size int64, fill func(io.Writer) error) error {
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
