package objects

import (
	"context"

	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// manifestWeight is how much room a decoded byte takes, since an entry with a short
// path is several times larger in memory.
const manifestWeight = 4

// ReserveManifests waits until an org may decode manifests of so many bytes, once
// they are decompressed. Small ones never wait.
func ReserveManifests(ctx context.Context, pool *rpc.BytePool, org string, decoded int64) (*rpc.Reservation, error) {
	room := pool.Reservation(org)
	if decoded > rpc.LargeBytes && !room.Add(ctx, decoded*manifestWeight) {
		return nil, ctx.Err()
	}
	return room, nil
}

// DecodedSize adds up snapshot.DecodedSize of some stored snapshots, and loads none of them.
func (s *Store) DecodedSize(ctx context.Context, by Caller, digests ...string) (size int64, err error) {
	for _, digest := range digests {
		if digest == "" { // The empty tree is not stored.
			continue
		}
		header, err := s.head(ctx, by, digest, snapshot.HeaderBytes)
		if err != nil {
			return 0, err
		}
		size += snapshot.DecodedSize(header)
	}
	return size, nil
}
