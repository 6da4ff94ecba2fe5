package agentloop_test

import (
	"fmt"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func attaching(files ...*pb.Media) *agent {
	a := newAgent()
	for _, file := range files {
		a.transcript[0].Blocks = append(a.transcript[0].Blocks, &pb.Block{Kind: &pb.Block_Media{Media: file}})
	}
	return a
}

func TestAttachmentsStayAndOnlyTheNewestImagesDo(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r := serve(t, wire, busy)
		a := attaching(&pb.Media{MimeType: media.PDF, Data: fakemodel.PDF(1)}, &pb.Media{MimeType: "image/png", Data: fakemodel.PNG(9, 9)})
		a.spec.MaxIterations = 5
		a.amend = func(_ *pb.ToolCall, result *pb.ToolResult) {
			result.Media = []*pb.Media{{MimeType: "image/png", Data: fakemodel.PNG(len(a.batches)+1, 1)}}
		}
		a.answers(t, r, "done")
		last := r.Requests()[5]
		equal(t, "media", fmt.Sprint(last.Media()), "[application/pdf 1p image/png 9x9 image/png 3x1 image/png 4x1 image/png 5x1]")
		contains(t, last.Messages[2].ToolResults[0].Text, "No longer shown")

		a.transcript = a.transcript[:len(a.transcript)-1]
		media.Shed(a.transcript)
		equal(t, "bytes of an old image", len(a.transcript[4].GetBlocks()[0].GetToolResult().GetMedia()[0].GetData()), 0)
		a.answers(t, r, "done")
		equal(t, "the request after a resume", string(r.Requests()[6].Body), string(last.Body))
	})
}

func TestImageByAddress(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r, a := serve(t, wire, always(done)), attaching(&pb.Media{MimeType: "image/gif", Url: "https://example.test/a"})
		if wire == fakemodel.Bedrock {
			a.fails(t, r, fault.Unsupported, "attachments", "as data")
			return
		}
		a.answers(t, r, "done")
		equal(t, "address", r.Requests()[0].Media()[0].URL, "https://example.test/a")
	})
}

func TestPDFByAddress(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r, a := serve(t, wire, always(done)), attaching(&pb.Media{MimeType: media.PDF, Url: "https://example.test/a"})
		if wire != fakemodel.Anthropic && wire != fakemodel.Responses {
			a.fails(t, r, fault.Unsupported, "attachments", "as data")
			return
		}
		a.answers(t, r, "done")
		equal(t, "address", r.Requests()[0].Media()[0].URL, "https://example.test/a")
	})
}
