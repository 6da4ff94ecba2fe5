package files

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"

	"gocloud.dev/gcerrors"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
)

// Send passes a file's bytes to send. It holds back the last of them until the
// digest is checked, so that nobody gets a damaged file at its full length.
func (s *Store) Send(ctx context.Context, f *File, send func(chunk []byte) error) error {
	damaged := fault.New(fault.StorageDamaged, "the stored bytes of the artifact %s are damaged or lost", f.GetId()).
		WithHint("have the operator restore them from a backup, or run the workflow again")
	r, err := s.Bucket.NewReader(ctx, key(f.Org, f.GetId()), nil)
	if gcerrors.Code(err) == gcerrors.NotFound {
		if _, err := s.Get(ctx, f.Org, f.GetId()); err != nil { // It was deleted just now.
			return err
		}
		return damaged
	} else if err != nil {
		return blobs.Unavailable(err)
	}
	defer r.Close()
	if r.Size() != f.GetSize() {
		return damaged
	}
	var held []byte
	sum := sha256.New()
	err = rpc.SendChunks(bucketReader{r}, func(chunk []byte) error {
		sum.Write(chunk)
		if held, chunk = chunk, held; chunk == nil {
			return nil
		}
		return send(chunk)
	})
	if err != nil {
		return err
	}
	if fmt.Sprintf("sha256:%x", sum.Sum(nil)) != f.GetDigest() {
		return damaged
	}
	return send(held)
}

// bucketReader tells the bucket's failures from those of the reader's client.
type bucketReader struct{ r io.Reader }

func (b bucketReader) Read(p []byte) (int, error) {
	n, err := b.r.Read(p)
	if err == io.EOF {
		return n, err
	}
	return n, blobs.Unavailable(err)
}
