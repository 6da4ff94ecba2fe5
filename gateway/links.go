package gateway

import (
	"bufio"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/mediatype"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// links serves artifacts to the holders of signed links. The artifact service
// checks the signature; this only makes sure that no file acts as a page of ours.
type links struct {
	artifacts artifactv1.ArtifactServiceClient
	door      *door
}

func (l links) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'none'; media-src 'self'; style-src 'unsafe-inline'; sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store") // A copy would outlive the link.

	query := r.URL.Query()
	req := &artifactv1.FollowLinkRequest{Id: r.PathValue("id"), Expires: query.Get("expires"), Signature: query.Get("signature")}
	if !rpc.IsToken(req.GetId()) || !rpc.IsToken(req.GetExpires()) || !rpc.IsToken(req.GetSignature()) {
		refuse(w, r, fault.New(fault.NotFound, "the link is not whole").WithHint("copy all of it, and put it in quotes in a shell"))
		return
	}
	if !l.door.allow("link " + req.GetSignature()) {
		refuse(w, r, fault.New(fault.RateLimit, "this link was followed over %d times in a second", l.door.perSecond).WithHint("slow down"))
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	stream, err := l.artifacts.FollowLink(ctx, req)
	var first *artifactv1.FollowLinkResponse
	if err == nil {
		first, err = stream.Recv()
	}
	var body *bufio.Reader
	if err == nil && r.Method != http.MethodHead {
		// The first bytes come before the status, so that an artifact which was deleted just now gets its 404.
		body = bufio.NewReader(rpc.ChunkReader(stream.Recv))
		if _, err = body.Peek(1); errors.Is(err, io.EOF) {
			err = nil
		}
	}
	if err != nil {
		_ = errorWriter.Write(w, r, public(err)) // Fails only if the client has gone.
		return
	}
	describe(header, first.GetArtifact())
	if r.Method == http.MethodHead {
		return
	}
	if _, err := io.Copy(w, body); err != nil {
		panic(http.ErrAbortHandler) // The only way left to say that the file is not whole.
	}
}

func describe(header http.Header, a *artifactv1.Artifact) {
	contentType, inline := mediatype.Served(a.GetContentType())
	disposition := "attachment"
	if inline {
		disposition = "inline"
	}
	header.Set("Content-Type", contentType)
	header.Set("Content-Disposition", mime.FormatMediaType(disposition, map[string]string{"filename": path.Base(a.GetName())}))
	header.Set("Content-Length", strconv.FormatInt(a.GetSize(), 10))
	header.Set("Accept-Ranges", "none")
}
