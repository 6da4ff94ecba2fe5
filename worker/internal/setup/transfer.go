package setup

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

var errDamaged = fault.New(fault.StorageDamaged, "the stored result of a set-up is missing, or does not match its digest").
	WithHint("have the operator check the artifact service's bucket")

// make runs the command, checks its result and stores it.
func (g *getter) make(ctx context.Context, claim string) error {
	if err := g.entry.reset(); err != nil {
		return err
	}
	g.Say("Running %s. Later runs use its result.", g.Title)
	began := time.Now()
	made, err := g.Make(ctx, g.entry.dir)
	if err != nil {
		return err
	}
	spool, err := filetree.Spool(g.Dir)
	if err != nil {
		return err
	}
	defer spool.Close()
	sum := sha256.New()
	if err := pack(ctx, g.entry.dir, made, io.MultiWriter(spool, sum)); err != nil {
		return err
	}
	header := &artifactv1.SetupHeader{Id: claim, Digest: fmt.Sprintf("sha256:%x", sum.Sum(nil))}
	if header.Size, err = spool.Seek(0, io.SeekCurrent); err != nil {
		return err
	}
	err = g.Retry(ctx, func() error { return g.upload(ctx, header, io.NewSectionReader(spool, 0, header.GetSize())) })
	if fault.Is(err, fault.StorageLimit) || fault.Is(err, fault.Conflict) {
		g.Say("The result of %s is kept on this worker alone, so each other worker makes its own: %s", g.Title, fault.From(err))
		return nil
	} else if err != nil {
		return err
	}
	g.Say("Stored the result of %s, %s, after %s.", g.Title, humanize.IBytes(uint64(header.GetSize())), time.Since(began).Round(100*time.Millisecond))
	return nil
}

func (g *getter) upload(ctx context.Context, header *artifactv1.SetupHeader, body io.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := g.Store.UploadSetup(ctx)
	if err != nil {
		return err
	}
	first := &artifactv1.UploadSetupRequest{Kind: &artifactv1.UploadSetupRequest_Header{Header: header}}
	_, err = rpc.Upload(stream, first, body, func(chunk []byte) *artifactv1.UploadSetupRequest {
		return &artifactv1.UploadSetupRequest{Kind: &artifactv1.UploadSetupRequest_Chunk{Chunk: chunk}}
	})
	return err
}

func (g *getter) download(ctx context.Context, stored *artifactv1.Setup) error {
	g.Say("Fetching the stored result of %s.", g.Title)
	return g.Retry(ctx, func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		if err := g.entry.reset(); err != nil {
			return err
		}
		stream, err := g.Store.DownloadSetup(ctx, &artifactv1.DownloadSetupRequest{Id: stored.GetId()})
		if err != nil {
			return err
		}
		sum := sha256.New()
		body := io.TeeReader(rpc.ChunkReader(stream.Recv), sum)
		unpackErr := unpack(body, g.entry.dir)
		// Only the whole stream tells an outage from damage, and either from a fault of this disk.
		switch _, err := io.Copy(io.Discard, body); {
		case fault.Is(err, fault.NotFound), err == nil && fmt.Sprintf("sha256:%x", sum.Sum(nil)) != stored.GetDigest():
			return errDamaged
		case err != nil:
			return err
		}
		return unpackErr
	})
}
