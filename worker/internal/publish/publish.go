// Package publish writes and reads the artifacts of one attempt's run. Names,
// metadata and text pass the mask on their way out; other bytes stay as they are.
package publish

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/mediatype"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// patience is how long a call is repeated while the artifact service is away.
const patience = time.Minute

// Publisher is safe for concurrent use. Calls need a context with the run token.
type Publisher struct {
	Client artifactv1.ArtifactServiceClient
	Mask   mask.Mask
	Emit   func(*runnerv1.Event)
	// Dir is where bodies wait, out of the run's reach.
	Dir string
	// PublicURL is the gateway's; without it a link is only a path.
	PublicURL string
}

// File describes what to publish.
type File struct {
	Name, ContentType, MetadataJSON string
	// IsText has the body masked whatever its type.
	IsText bool
	// Key makes a repeat in any attempt of the run give the first artifact. If it
	// is empty, the file is a new one.
	Key string
}

// Write stores a file, and returns it with a link and the time when that expires.
func (p *Publisher) Write(ctx context.Context, f File, body *Spool) (a *artifactv1.Artifact, url string, expires time.Time, err error) {
	if f.IsText || mediatype.IsText(f.ContentType) {
		if body, err = p.mask(body.reader()); err != nil {
			return nil, "", expires, err
		}
		defer body.Close()
	}
	return p.store(ctx, f, body)
}

// WriteText is Write for text in memory.
func (p *Publisher) WriteText(ctx context.Context, name, contentType, text string) (a *artifactv1.Artifact, url string, err error) {
	body, err := p.mask(strings.NewReader(text))
	if err != nil {
		return nil, "", err
	}
	defer body.Close()
	a, url, _, err = p.store(ctx, File{Name: name, ContentType: contentType}, body)
	return a, url, err
}

// WritePNG is Write for a screenshot.
func (p *Publisher) WritePNG(ctx context.Context, number int32, png []byte) (a *artifactv1.Artifact, url string, err error) {
	body, err := p.NewSpool()
	if err != nil {
		return nil, "", err
	}
	defer body.Close()
	if _, err = body.Write(png); err == nil {
		a, url, _, err = p.store(ctx, File{Name: fmt.Sprintf("screenshot-%d.png", number), ContentType: "image/png"}, body)
	}
	return a, url, err
}

func (p *Publisher) mask(text io.Reader) (*Spool, error) {
	masked, err := p.NewSpool()
	if err != nil {
		return nil, err
	}
	stream := p.Mask.Stream()
	err = rpc.SendChunks(text, func(chunk []byte) error {
		_, err := io.WriteString(masked, stream.Write(string(chunk)))
		return err
	})
	if err == nil {
		_, err = io.WriteString(masked, stream.Flush())
	}
	if err != nil {
		masked.Close()
		return nil, err
	}
	return masked, nil
}

func (p *Publisher) store(ctx context.Context, f File, body *Spool) (*artifactv1.Artifact, string, time.Time, error) {
	header := &artifactv1.ArtifactHeader{Name: f.Name, ContentType: f.ContentType, MetadataJson: f.MetadataJSON}
	p.Mask.Pass(header)
	header.Size, header.Digest, header.RequestId = body.Size(), body.Digest(), cmp.Or(f.Key, rpc.NewID())
	var stored *artifactv1.UploadArtifactResponse
	err := retry(ctx, func(ctx context.Context) error {
		upload, err := p.Client.UploadArtifact(ctx)
		if err != nil {
			return err
		}
		first := &artifactv1.UploadArtifactRequest{Kind: &artifactv1.UploadArtifactRequest_Header{Header: header}}
		stored, err = rpc.Upload(upload, first, body.reader(), func(chunk []byte) *artifactv1.UploadArtifactRequest {
			return &artifactv1.UploadArtifactRequest{Kind: &artifactv1.UploadArtifactRequest_Chunk{Chunk: chunk}}
		})
		return err
	})
	if err != nil {
		return nil, "", time.Time{}, err
	}
	a := stored.GetArtifact()
	p.Emit(&runnerv1.Event{Kind: &runnerv1.Event_ArtifactWritten{ArtifactWritten: &runnerv1.ArtifactWritten{
		Id: a.GetId(), Name: a.GetName(), ContentType: a.GetContentType(), Size: a.GetSize(),
	}}})
	return a, p.PublicURL + stored.GetLink().GetPath(), stored.GetLink().GetExpireTime().AsTime(), nil
}

// Read returns the run's newest artifact of a name, and at most limit of its
// first bytes, which the caller must mask.
func (p *Publisher) Read(ctx context.Context, name string, limit int64) (a *artifactv1.Artifact, head []byte, err error) {
	err = retry(ctx, func(ctx context.Context) error {
		found, err := p.Client.ListArtifacts(ctx, &artifactv1.ListArtifactsRequest{Name: p.Mask.Text(name), PageSize: 1})
		if err != nil {
			return err
		}
		if len(found.GetArtifacts()) == 0 {
			return fault.New(fault.NotFound, "this run has no artifact named %q", name)
		}
		a = found.GetArtifacts()[0]
		stream, err := p.Client.DownloadArtifact(ctx, &artifactv1.DownloadArtifactRequest{Id: a.GetId()})
		if err == nil {
			head, err = io.ReadAll(io.LimitReader(rpc.ChunkReader(stream.Recv), limit))
		}
		return err
	})
	return a, head, err
}

// retry's patience ends the repeats, and not a slow call that is under way.
func retry(ctx context.Context, call func(context.Context) error) error {
	repeats, stop := context.WithTimeout(ctx, patience)
	defer stop()
	err := rpc.Retry(repeats, func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return call(ctx)
	})
	if err != nil {
		return fault.From(err)
	}
	return nil
}
