package program

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/publish"
)

// maxUploads is twice what the SDK allows itself. It bounds the disk that bodies take.
const maxUploads = 16

// minLinkLife is how long a recorded link must still work for a program to get it again.
const minLinkLife = time.Hour

// uploads is a program's artifacts.write() calls. All but open belongs to the
// goroutine that reads the program's messages.
type uploads struct {
	// body is what has come for the next call, and err why it cannot be used.
	body *publish.Spool
	err  error
	open atomic.Int32
}

func (u *uploads) discard() {
	if u.body != nil {
		u.body.Close()
	}
	u.body, u.err = nil, nil
}

func (p *Program) receivePart(part *hostv1.BodyPart) {
	u := &p.uploads
	if part.GetOffset() == 0 {
		u.discard()
		u.body, u.err = p.Publisher.NewSpool()
	}
	switch {
	case u.err != nil:
	case u.body == nil || u.body.Size() != int64(part.GetOffset()):
		u.err = node.Violation("the parts of a body out of order")
	default:
		_, u.err = u.body.Write(part.GetData())
	}
}

func (p *Program) artifact(made *hostv1.Call) work {
	call, u := made.GetArtifact(), &p.uploads
	defer u.discard()
	switch {
	case u.err != nil:
		return refuse(u.err)
	case u.body == nil || u.body.Size() != int64(call.GetSize()):
		return refuse(node.Violation("an artifact without its whole body"))
	case u.open.Load() >= maxUploads:
		return refuse(fault.New(fault.LimitExceeded, "a program may write %d artifacts at once", maxUploads))
	}
	body := u.body
	u.body = nil
	u.open.Add(1)
	file := publish.File{Name: call.GetName(), ContentType: call.GetContentType(), MetadataJSON: call.GetMetadataJson(), IsText: call.GetIsText()}
	identity := &hostv1.ArtifactCall{
		Name: call.GetName(), ContentType: call.GetContentType(), Size: call.GetSize(), IsText: call.GetIsText(),
		MetadataJson: cmp.Or(call.GetIdentityJson(), call.GetMetadataJson()),
	}
	entry := p.Journal.Open(journal.Call{Kind: "artifacts.write", Scope: made.GetScope(), Line: made.GetLine(), Args: identity, Digest: body.Digest()})
	file.Key = entry.Key()
	return func(ctx context.Context) (*hostv1.Reply, error) {
		defer u.open.Add(-1)
		defer body.Close()
		defer entry.Close()
		write := func(ctx context.Context) (*hostv1.Reply, error) {
			a, url, expires, err := p.Publisher.Write(ctx, file, body)
			return &hostv1.Reply{Kind: &hostv1.Reply_Artifact{Artifact: &hostv1.ArtifactRef{
				Id: a.GetId(), Name: a.GetName(), Url: url, ExpiresMs: expires.UnixMilli(),
			}}}, err
		}
		// The recorded link is kept while it works, as later prompts may hold it.
		end, _ := entry.Ended()
		switch ref := end.GetEnd().GetReply().GetArtifact(); {
		case ref == nil || p.continues(): // Its process would still have the old link.
		case time.Until(time.UnixMilli(ref.GetExpiresMs())) < minLinkLife:
			entry.Forget("")
		case facts.TookOver(p.Assignment): // The earlier run's artifacts may be deleted before this one's.
			if _, err := write(ctx); err != nil {
				return nil, err
			}
		}
		return entry.Do(ctx, write)
	}
}
