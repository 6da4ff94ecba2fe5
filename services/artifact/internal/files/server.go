package files

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/mediatype"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// pageBytes is well under the 4 MiB that gRPC clients accept by default.
const pageBytes = 2 << 20

// Server implements ArtifactService. All fields are required.
type Server struct {
	artifactv1.UnsafeArtifactServiceServer
	Store        *Store
	Attempts     runnerv1.AttemptServiceClient
	Audit        authv1.AuditServiceClient
	LinkLifetime time.Duration
}

// UploadArtifact implements ArtifactService.
func (s *Server) UploadArtifact(stream artifactv1.ArtifactService_UploadArtifactServer) error {
	first, err := stream.Recv()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	h, caller := first.GetHeader(), access.From(stream.Context())
	if err := checkHeader(h); err != nil {
		return err
	}
	body := rpc.ChunkReader(func() (*artifactv1.UploadArtifactRequest, error) {
		next, err := stream.Recv()
		if next.GetHeader() != nil {
			return nil, fault.New(fault.Validation, "an upload has only one header")
		}
		return next, err
	})
	f := &File{Org: caller.GetOrgId(), WorkflowID: caller.Grant.GetWorkflowId(), RequestID: h.GetRequestId(), Artifact: &artifactv1.Artifact{
		Name: h.GetName(), ContentType: h.GetContentType(), Size: h.GetSize(), Digest: h.GetDigest(), MetadataJson: h.GetMetadataJson(),
		RunId: caller.GetAttempt().GetRunId(), Attempt: caller.GetAttempt().GetNumber(), Workflow: caller.Grant.GetWorkflow(),
	}}
	kept, err := s.Store.Put(stream.Context(), f, body, func(ctx context.Context) error {
		_, err := s.Attempts.GetGrant(ctx, &runnerv1.GetGrantRequest{OrgId: f.Org, RunId: f.GetRunId(), Attempt: f.GetAttempt()})
		return err
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(&artifactv1.UploadArtifactResponse{Artifact: kept.Artifact, Link: s.Store.Link(kept, s.LinkLifetime)})
}

func checkHeader(h *artifactv1.ArtifactHeader) error {
	switch metadata := cmp.Or(strings.TrimSpace(h.GetMetadataJson()), "{}"); {
	case h == nil:
		return fault.New(fault.Validation, "an upload must begin with its header")
	case strings.TrimSpace(h.GetName()) == "" || strings.ContainsFunc(h.GetName(), unicode.IsControl):
		return fault.New(fault.Validation, "an artifact's name must be one line that is not blank")
	case !mediatype.Valid(h.GetContentType()):
		return fault.New(fault.Validation, "%q is no media type", h.GetContentType()).WithHint(`write one such as "text/plain" or "image/png"`)
	case metadata[0] != '{' || !json.Valid([]byte(metadata)):
		return fault.New(fault.Validation, "an artifact's metadata must be a JSON object")
	}
	return nil
}

var errOtherRun = fault.New(fault.Forbidden, "a run may list only its own artifacts")

// ListArtifacts implements ArtifactService.
func (s *Server) ListArtifacts(ctx context.Context, req *artifactv1.ListArtifactsRequest) (*artifactv1.ListArtifactsResponse, error) {
	caller := access.From(ctx)
	own := caller.GetAttempt().GetRunId()
	filter := Filter{Org: caller.GetOrgId(), RunID: cmp.Or(strings.ToUpper(req.GetRunId()), own), Workflow: req.GetWorkflow(), Name: req.GetName()}
	if own != "" && filter.RunID != own {
		return nil, errOtherRun
	}
	found, err := s.Store.List(ctx, filter, database.IDsBefore(req.GetPageToken()), database.PageLimit(req.GetPageSize()))
	resp, size := &artifactv1.ListArtifactsResponse{}, 0
	found, resp.NextPageToken = database.Page(found, req.GetPageSize(), (*File).GetId)
	for i, f := range found {
		if size += proto.Size(f.Artifact); size > pageBytes {
			resp.NextPageToken = found[i-1].GetId()
			break
		}
		resp.Artifacts = append(resp.Artifacts, f.Artifact)
	}
	return resp, err
}

func (s *Server) find(ctx context.Context, id string) (*File, error) {
	caller := access.From(ctx)
	f, err := s.Store.Get(ctx, caller.GetOrgId(), strings.ToUpper(id))
	if own := caller.GetAttempt(); err == nil && own != nil && own.GetRunId() != f.GetRunId() {
		return nil, missing(f.GetId())
	}
	return f, err
}

// GetArtifact implements ArtifactService.
func (s *Server) GetArtifact(ctx context.Context, req *artifactv1.GetArtifactRequest) (*artifactv1.GetArtifactResponse, error) {
	f, err := s.find(ctx, req.GetId())
	if err != nil {
		return nil, err
	}
	return &artifactv1.GetArtifactResponse{Artifact: f.Artifact, Link: s.Store.Link(f, cmp.Or(req.GetLinkLifetime().AsDuration(), s.LinkLifetime))}, nil
}

// DownloadArtifact implements ArtifactService.
func (s *Server) DownloadArtifact(req *artifactv1.DownloadArtifactRequest, stream artifactv1.ArtifactService_DownloadArtifactServer) error {
	f, err := s.find(stream.Context(), req.GetId())
	if err != nil {
		return err
	}
	return s.Store.Send(stream.Context(), f, func(chunk []byte) error { return stream.Send(&artifactv1.DownloadArtifactResponse{Chunk: chunk}) })
}

// FollowLink implements ArtifactService.
func (s *Server) FollowLink(req *artifactv1.FollowLinkRequest, stream artifactv1.ArtifactService_FollowLinkServer) error {
	f, err := s.Store.Follow(stream.Context(), req.GetId(), req.GetExpires(), req.GetSignature())
	if err != nil {
		return err
	}
	if err := stream.Send(&artifactv1.FollowLinkResponse{Kind: &artifactv1.FollowLinkResponse_Artifact{Artifact: f.Artifact}}); err != nil {
		return err
	}
	return s.Store.Send(stream.Context(), f, func(chunk []byte) error {
		return stream.Send(&artifactv1.FollowLinkResponse{Kind: &artifactv1.FollowLinkResponse_Chunk{Chunk: chunk}})
	})
}

// DeleteArtifact implements ArtifactService.
func (s *Server) DeleteArtifact(ctx context.Context, req *artifactv1.DeleteArtifactRequest) (*artifactv1.DeleteArtifactResponse, error) {
	f, err := s.find(ctx, req.GetId())
	if err != nil {
		return nil, err
	}
	entry := &authv1.RecordAuditEntryRequest{OrgId: f.Org, Actor: access.From(ctx).Actor(), Action: "artifact.delete", Target: f.GetId()}
	if _, err := s.Audit.RecordAuditEntry(ctx, entry); err != nil {
		return nil, err
	}
	return &artifactv1.DeleteArtifactResponse{}, s.Store.Delete(ctx, f.Org, Selection{IDs: []string{f.GetId()}})
}

// DropArtifacts implements ArtifactService.
func (s *Server) DropArtifacts(ctx context.Context, req *artifactv1.DropArtifactsRequest) (*artifactv1.DropArtifactsResponse, error) {
	return &artifactv1.DropArtifactsResponse{}, s.Store.Delete(ctx, req.GetOrgId(), Selection{RunIDs: req.GetRunIds(), WorkflowIDs: req.GetWorkflowIds()})
}
