// Package snapshots implements SnapshotService.
package snapshots

import (
	"context"
	"io"
	"time"

	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/services/artifact/internal/objects"
)

// Server implements SnapshotService.
type Server struct {
	artifactv1.UnsafeSnapshotServiceServer
	Store *objects.Store
	// Reading is the room for the manifests of diffs and downloads. It is apart from
	// the store's own, so that a slow reader holds up no save.
	Reading *rpc.BytePool
}

func caller(ctx context.Context) objects.Caller {
	from := access.From(ctx)
	return objects.Caller{Org: from.GetOrgId(), Scope: from.Grant.GetScopeId()}
}

// source is the objects that one caller may read.
type source struct {
	store *objects.Store
	by    objects.Caller
}

func (s source) Get(ctx context.Context, digest string) ([]byte, error) {
	return s.store.Get(ctx, s.by, digest)
}

// CheckRoom implements SnapshotService.
func (s *Server) CheckRoom(ctx context.Context, req *artifactv1.CheckRoomRequest) (*artifactv1.CheckRoomResponse, error) {
	return &artifactv1.CheckRoomResponse{}, s.Store.WithRoom(ctx, caller(ctx).Org, req.GetBytes(), func() error {
		return s.Store.Quota.Check(ctx, s.Store.DB.Querier, caller(ctx).Org, req.GetBytes())
	})
}

// PutPack implements SnapshotService.
func (s *Server) PutPack(ctx context.Context, req *artifactv1.PutPackRequest) (*artifactv1.PutPackResponse, error) {
	return &artifactv1.PutPackResponse{}, s.Store.PutPack(ctx, caller(ctx), req.GetDigest(), req.GetData())
}

// PutManifest implements SnapshotService.
func (s *Server) PutManifest(ctx context.Context, req *artifactv1.PutManifestRequest) (*artifactv1.PutManifestResponse, error) {
	return &artifactv1.PutManifestResponse{}, s.Store.PutManifest(ctx, caller(ctx), req.GetDigest(), req.GetData())
}

// GetObject implements SnapshotService.
func (s *Server) GetObject(ctx context.Context, req *artifactv1.GetObjectRequest) (*artifactv1.GetObjectResponse, error) {
	data, err := s.Store.Get(ctx, caller(ctx), req.GetDigest())
	return &artifactv1.GetObjectResponse{Data: data}, err
}

// downloadBytes stands for the packs that a download keeps, beside its manifest.
const downloadBytes = 1 << 20

var errStalled = fault.New(fault.Unavailable, "the download was read too slowly").WithHint("ask again, and read it without pauses")

// DownloadSnapshot implements SnapshotService.
func (s *Server) DownloadSnapshot(req *artifactv1.DownloadSnapshotRequest, stream artifactv1.SnapshotService_DownloadSnapshotServer) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		w.CloseWithError(chore.Recover(func() error { return s.writeTar(stream.Context(), req.GetSnapshot(), w) }))
	}()
	return rpc.SendChunks(r, func(chunk []byte) error {
		// Send cannot be interrupted, but ending writeTar frees the room.
		stalled := time.AfterFunc(rpc.TimeToSend(int64(len(chunk))), func() { w.CloseWithError(errStalled) })
		defer stalled.Stop()
		return stream.Send(&artifactv1.DownloadSnapshotResponse{Chunk: chunk})
	})
}

func (s *Server) writeTar(ctx context.Context, digest string, w io.Writer) error {
	from := source{s.Store, caller(ctx)}
	size, err := s.Store.DecodedSize(ctx, from.by, digest)
	if err != nil {
		return err
	}
	room, err := objects.ReserveManifests(ctx, s.Reading, from.by.Org, size+downloadBytes)
	if err != nil {
		return err
	}
	defer room.Release()
	m, err := snapshot.Load(ctx, from, digest)
	if err != nil {
		return err
	}
	return snapshot.WriteTar(ctx, from, m, w)
}

// DiffSnapshots implements SnapshotService.
func (s *Server) DiffSnapshots(ctx context.Context, req *artifactv1.DiffSnapshotsRequest) (*artifactv1.DiffSnapshotsResponse, error) {
	stored := source{s.Store, objects.Caller{Org: req.GetOrgId()}}
	size, err := s.Store.DecodedSize(ctx, stored.by, req.GetFrom(), req.GetTo())
	if err != nil {
		return nil, err
	}
	room, err := objects.ReserveManifests(ctx, s.Reading, req.GetOrgId(), size)
	if err != nil {
		return nil, err
	}
	defer room.Release()
	from, err := snapshot.Load(ctx, stored, req.GetFrom())
	if err != nil {
		return nil, err
	}
	to, err := snapshot.Load(ctx, stored, req.GetTo())
	if err != nil {
		return nil, err
	}
	resp := &artifactv1.DiffSnapshotsResponse{Changes: snapshot.Diff(from, to)}
	answerSize := int64(proto.Size(resp))
	if answerSize > rpc.MaxMessageBytes {
		return nil, fault.New(fault.LimitExceeded, "the list of the paths that differ is over %d MiB", rpc.MaxMessageBytes>>20).
			WithHint("`trestle workspace pull` downloads a save, so that you can compare two yourself")
	}
	return resp, rpc.ReserveAnswer(ctx, req.GetOrgId(), answerSize)
}

// HoldSnapshot implements SnapshotService.
func (s *Server) HoldSnapshot(ctx context.Context, req *artifactv1.HoldSnapshotRequest) (*artifactv1.HoldSnapshotResponse, error) {
	return &artifactv1.HoldSnapshotResponse{}, s.Store.Hold(ctx, req.GetOrgId(), req.GetName(), req.GetSnapshot())
}

// ReleaseSnapshots implements SnapshotService.
func (s *Server) ReleaseSnapshots(ctx context.Context, req *artifactv1.ReleaseSnapshotsRequest) (*artifactv1.ReleaseSnapshotsResponse, error) {
	return &artifactv1.ReleaseSnapshotsResponse{}, s.Store.Release(ctx, req.GetOrgId(), req.GetNames())
}
