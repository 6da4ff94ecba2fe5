// Package packages stores workflow archives under their org and digest. Only a
// whole, valid archive is ever visible.
package packages

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"strings"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
)

// Store keeps archives in a bucket.
type Store struct {
	Bucket  *blob.Bucket
	Uploads *blobs.Uploads
}

func key(org, digest string) string {
	return "orgs/" + org + "/packages/" + strings.TrimPrefix(digest, "sha256:") + ".tgz"
}

func digestOf(h hash.Hash) string { return "sha256:" + hex.EncodeToString(h.Sum(nil)) }

// Put checks and stores an archive. Storing it again repairs a damaged copy.
func (s Store) Put(ctx context.Context, org string, tgz io.Reader) (digest string, err error) {
	// Spooled, since the name is known only at the end and memory is bounded.
	spool, err := filetree.Spool("")
	if err != nil {
		return "", err
	}
	defer spool.Close()
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(spool, sum), io.LimitReader(tgz, archive.MaxArchiveBytes+1))
	if err != nil {
		return "", err
	}
	if size > archive.MaxArchiveBytes {
		return "", fault.New(fault.LimitExceeded, "the archive is over the limit of %d MiB", archive.MaxArchiveBytes>>20).
			WithHint("ship fewer or smaller files")
	}
	if _, err := archive.Inspect(io.NewSectionReader(spool, 0, size)); err != nil {
		return "", err
	}
	digest = digestOf(sum)
	return digest, s.Uploads.Copy(ctx, org, key(org, digest), io.NewSectionReader(spool, 0, size))
}

// Open reads an archive. The reader fails in place of io.EOF if the bytes do
// not match the digest.
func (s Store) Open(ctx context.Context, org, digest string) (io.ReadCloser, error) {
	r, err := s.Bucket.NewReader(ctx, key(org, digest), nil)
	if gcerrors.Code(err) == gcerrors.NotFound {
		return nil, fault.New(fault.PackageMissing, "the package %s is not stored", digest).WithHint("upload it, as `trestle deploy` does")
	} else if err != nil {
		return nil, blobs.Unavailable(err)
	}
	return &verified{r, sha256.New(), digest}, nil
}

type verified struct {
	io.ReadCloser
	sum    hash.Hash
	digest string
}

func (v *verified) Read(p []byte) (int, error) {
	n, err := v.ReadCloser.Read(p)
	v.sum.Write(p[:n])
	if err != io.EOF {
		return n, blobs.Unavailable(err)
	}
	if digestOf(v.sum) != v.digest {
		return n, fault.New(fault.PackageMissing, "the stored package %s is damaged", v.digest).WithHint("deploy it again")
	}
	return n, io.EOF
}
