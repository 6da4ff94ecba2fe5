package setups

import (
	"context"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
)

// Server implements SetupService.
type Server struct {
	artifactv1.UnsafeSetupServiceServer
	Store *Store
}

func caller(ctx context.Context) Attempt {
	from := access.From(ctx)
	return Attempt{Org: from.GetOrgId(), Pool: from.Grant.GetPool(), RunID: from.GetAttempt().GetRunId(), Number: from.GetAttempt().GetNumber()}
}

// ClaimSetup implements SetupService.
func (s *Server) ClaimSetup(ctx context.Context, req *artifactv1.ClaimSetupRequest) (*artifactv1.ClaimSetupResponse, error) {
	setup, err := s.Store.Claim(ctx, caller(ctx), req)
	return &artifactv1.ClaimSetupResponse{Setup: setup}, err
}

// ReleaseSetup implements SetupService.
func (s *Server) ReleaseSetup(ctx context.Context, req *artifactv1.ReleaseSetupRequest) (*artifactv1.ReleaseSetupResponse, error) {
	return &artifactv1.ReleaseSetupResponse{}, s.Store.Release(ctx, caller(ctx), req.GetId(), req.GetFailure())
}

// UploadSetup implements SetupService.
func (s *Server) UploadSetup(stream artifactv1.SetupService_UploadSetupServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	} else if first.GetHeader() == nil {
		return fault.New(fault.Validation, "the first message must be the header")
	}
	if err := s.Store.Put(stream.Context(), caller(stream.Context()), first.GetHeader(), rpc.ChunkReader(stream.Recv)); err != nil {
		return err
	}
	return stream.SendAndClose(&artifactv1.UploadSetupResponse{})
}

// DownloadSetup implements SetupService.
func (s *Server) DownloadSetup(req *artifactv1.DownloadSetupRequest, stream artifactv1.SetupService_DownloadSetupServer) error {
	result, err := s.Store.Open(stream.Context(), caller(stream.Context()), req.GetId())
	if err != nil {
		return err
	}
	defer result.Close()
	return blobs.Unavailable(rpc.SendChunks(result, func(chunk []byte) error {
		return stream.Send(&artifactv1.DownloadSetupResponse{Chunk: chunk})
	}))
}
