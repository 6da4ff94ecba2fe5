package packages

import (
	"context"
	"io"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

// Server implements PackageService.
type Server struct {
	artifactv1.UnsafePackageServiceServer
	store Store
}

// NewServer serves the archives in a store.
func NewServer(store Store) *Server { return &Server{store: store} }

// UploadPackage implements PackageService.
func (s *Server) UploadPackage(stream artifactv1.PackageService_UploadPackageServer) error {
	ctx := stream.Context()
	digest, err := s.store.Put(ctx, access.From(ctx).GetOrgId(), rpc.ChunkReader(stream.Recv))
	if err != nil {
		return err
	}
	return stream.SendAndClose(&artifactv1.UploadPackageResponse{Digest: digest})
}

// DownloadPackage implements PackageService.
func (s *Server) DownloadPackage(req *artifactv1.DownloadPackageRequest, stream artifactv1.PackageService_DownloadPackageServer) error {
	caller := access.From(stream.Context())
	if caller.GetAttempt() != nil && caller.Grant.GetPackageDigest() != req.GetDigest() {
		return fault.New(fault.Forbidden, "a run may read only its own package")
	}
	if caller.GetKey().GetRole() == apiv1.Role_ROLE_VIEWER {
		contents, err := s.inspect(stream.Context(), caller.GetOrgId(), req.GetDigest())
		if err != nil {
			return err
		}
		if contents.Descriptor.HasCredentials() {
			return fault.New(fault.Forbidden, "this package holds a notification's target, which a viewer may not read").
				WithHint("use a member's key, or have the target written as ${{ secrets.NAME }}")
		}
	}
	tgz, err := s.store.Open(stream.Context(), caller.GetOrgId(), req.GetDigest())
	if err != nil {
		return err
	}
	defer tgz.Close()
	return rpc.SendChunks(tgz, func(chunk []byte) error {
		return stream.Send(&artifactv1.DownloadPackageResponse{Chunk: chunk})
	})
}

// DescribePackage implements PackageService.
func (s *Server) DescribePackage(ctx context.Context, req *artifactv1.DescribePackageRequest) (*artifactv1.DescribePackageResponse, error) {
	contents, err := s.inspect(ctx, req.GetOrgId(), req.GetDigest())
	if err != nil {
		return nil, err
	}
	return &artifactv1.DescribePackageResponse{
		DescriptorJson: string(contents.Descriptor.JSON()), Readme: contents.Readme,
		DefinitionJson: string(contents.Definition), SignatureJson: string(contents.Signature.JSON()),
	}, nil
}

func (s *Server) inspect(ctx context.Context, org, digest string) (*archive.Contents, error) {
	tgz, err := s.store.Open(ctx, org, digest)
	if err != nil {
		return nil, err
	}
	defer tgz.Close()
	contents, err := archive.Inspect(tgz)
	// Damage comes first: it explains a bad archive, and the client can mend it.
	if _, damage := io.Copy(io.Discard, tgz); damage != nil {
		return nil, damage
	}
	return contents, err
}
