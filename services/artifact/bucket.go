package artifact

import (
	"context"
	"fmt"
	"net/url"

	"gocloud.dev/blob"
	"gocloud.dev/blob/fileblob"
	_ "gocloud.dev/blob/s3blob" // Registers s3://.

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// OpenDirectory returns a bucket in a directory, which it creates if need be.
func OpenDirectory(dir string) (*blob.Bucket, error) {
	return fileblob.OpenBucket(dir, &fileblob.Options{
		CreateDir: true, DirFileMode: 0o700, Metadata: fileblob.MetadataDontWrite,
		NoTempDir: true, // A rename from another file system would fail.
	})
}

// OpenS3 returns the bucket at an s3:// URL, with the AWS SDK's usual credentials.
func OpenS3(ctx context.Context, address string) (*blob.Bucket, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "s3" || u.Host == "" {
		return nil, fault.New(fault.Validation, "the bucket's address is missing or malformed").
			WithHint("set --bucket-url to s3://name?region=us-east-1, adding &endpoint=URL&use_path_style=true outside AWS")
	}
	// We check digests ourselves, and the SDK would log each answer that has no checksum.
	if query := u.Query(); !query.Has("response_checksum_validation") {
		query.Set("response_checksum_validation", "when_required")
		u.RawQuery = query.Encode()
	}
	bucket, err := blob.OpenBucket(ctx, u.String())
	if err != nil {
		return nil, fmt.Errorf("--bucket-url: %w", err)
	}
	return bucket, nil
}
