package snapshot

import (
	"context"
	"time"

	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// Source reads packs and manifests. One that is not stored is NOT_FOUND.
type Source interface {
	Get(ctx context.Context, digest string) ([]byte, error)
}

// Store keeps packs and manifests. It is safe for concurrent use.
type Store interface {
	Source
	// CheckRoom fails with STORAGE_LIMIT if so many more bytes would not fit.
	CheckRoom(ctx context.Context, bytes int64) error
	PutPack(ctx context.Context, digest string, data []byte) error
	// PutManifest fails with NOT_FOUND unless all that it needs is stored.
	PutManifest(ctx context.Context, digest string, data []byte) error
}

// Put stores a manifest, and returns the snapshot's digest.
func Put(ctx context.Context, store Store, m *Manifest) (string, error) {
	data, err := m.Encode()
	if err != nil {
		return "", err
	}
	digest := Digest(data)
	return digest, store.PutManifest(ctx, digest, data)
}

// Load reads a snapshot's manifest. The empty digest is the empty tree's.
func Load(ctx context.Context, source Source, digest string) (*Manifest, error) {
	if digest == "" {
		return &Manifest{}, nil
	}
	data, err := getManifest(ctx, source, digest)
	if err != nil {
		return nil, err
	}
	return Decode(data)
}

// LoadNeeds is Needs of a stored snapshot.
func LoadNeeds(ctx context.Context, source Source, digest string) (packs, bases []string, err error) {
	data, err := getManifest(ctx, source, digest)
	if err != nil {
		return nil, nil, err
	}
	return Needs(data)
}

func getManifest(ctx context.Context, source Source, digest string) ([]byte, error) {
	data, err := source.Get(ctx, digest)
	if err == nil && Digest(data) != digest {
		return nil, Damaged(digest)
	}
	return data, err
}

// Remote is the artifact service as a Store. Each call outlasts an outage of
// up to patience.
func Remote(conn grpc.ClientConnInterface, patience time.Duration) Store {
	return remote{artifactv1.NewSnapshotServiceClient(conn), patience}
}

type remote struct {
	client   artifactv1.SnapshotServiceClient
	patience time.Duration
}

// transferTimeout lets a pack cross a slow link.
const transferTimeout = 2 * time.Minute

func call[Request, Response any](ctx context.Context, patience time.Duration,
	method func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (response Response, err error) {
	trying, stop := context.WithTimeout(ctx, patience)
	defer stop()
	err = rpc.Retry(trying, func() error {
		ctx, cancel := context.WithTimeout(ctx, transferTimeout)
		defer cancel()
		response, err = method(ctx, request)
		return err
	})
	return response, err
}

func (r remote) Get(ctx context.Context, digest string) ([]byte, error) {
	response, err := call(ctx, r.patience, r.client.GetObject, &artifactv1.GetObjectRequest{Digest: digest})
	return response.GetData(), err
}

func (r remote) CheckRoom(ctx context.Context, bytes int64) error {
	_, err := call(ctx, r.patience, r.client.CheckRoom, &artifactv1.CheckRoomRequest{Bytes: bytes})
	return err
}

func (r remote) PutPack(ctx context.Context, digest string, data []byte) error {
	_, err := call(ctx, r.patience, r.client.PutPack, &artifactv1.PutPackRequest{Digest: digest, Data: data})
	return err
}

func (r remote) PutManifest(ctx context.Context, digest string, data []byte) error {
	_, err := call(ctx, r.patience, r.client.PutManifest, &artifactv1.PutManifestRequest{Digest: digest, Data: data})
	return err
}
