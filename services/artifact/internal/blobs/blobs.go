// Package blobs writes and erases a bucket's bytes alike in a directory and in S3.
package blobs

import (
	"context"
	"fmt"
	"io"
	"os"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Unavailable marks a bucket's failure, if there is one, as an outage.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", fault.New(fault.Unavailable, "the artifact store is unavailable").
		WithHint("try again; the artifact service's log has the cause"), err)
}

// Write stores what fill writes, and has flushed it when it returns. If fill
// fails, that is the error, and key keeps what it had.
func Write(ctx context.Context, bucket *blob.Bucket, key string, fill func(io.Writer) error) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	var file *os.File // Set if the bucket is a directory, which would not flush it.
	w, err := bucket.NewWriter(ctx, key, &blob.WriterOptions{
		ContentType: "application/octet-stream", MaxConcurrency: 1, // Each part in flight is held in memory.
		BeforeWrite: func(as func(any) bool) error { as(&file); return nil },
	})
	if err != nil {
		return Unavailable(err)
	}
	if err = fill(writer{w}); err == nil && file != nil {
		err = Unavailable(file.Sync())
	}
	if err != nil {
		abort()
		_ = w.Close() // It can only report the abort.
		return err
	}
	return Unavailable(w.Close())
}

// writer tells the bucket's failures from those of what it is filled from.
type writer struct{ w io.Writer }

func (w writer) Write(p []byte) (int, error) {
	n, err := w.w.Write(p)
	return n, Unavailable(err)
}

// Erase deletes key. With cutOff it also deletes the file that an unfinished
// write leaves in a directory, whose name begins with the key.
func Erase(ctx context.Context, bucket *blob.Bucket, key string, cutOff bool) error {
	keys := []string{key}
	for tries := 10; cutOff; tries-- {
		found, _, err := bucket.ListPage(ctx, blob.FirstPageToken, 100, &blob.ListOptions{Prefix: key})
		if gcerrors.Code(err) == gcerrors.NotFound && tries > 0 {
			continue // Listing a directory fails if any file in it goes meanwhile.
		} else if err != nil {
			return Unavailable(err)
		}
		for _, object := range found {
			keys = append(keys, object.Key)
		}
		break
	}
	for _, key := range keys {
		if err := bucket.Delete(ctx, key); err != nil && gcerrors.Code(err) != gcerrors.NotFound {
			return Unavailable(err)
		}
	}
	return nil
}
