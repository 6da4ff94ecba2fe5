package api

import (
	"context"
	"strconv"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/transcript"
)

const (
	transcriptsPerPage = 200
	entriesPerPage     = 500
	entryBytesPerPage  = 1 << 20
	maxRequestBytes    = 32 << 20
)

// ListTranscripts implements TranscriptService.
func (s *Server) ListTranscripts(ctx context.Context, req *runnerv1.ListTranscriptsRequest) (*runnerv1.ListTranscriptsResponse, error) {
	r, err := s.transcribed(ctx, req.GetRunId())
	if err != nil {
		return nil, err
	}
	page := &runnerv1.ListTranscriptsResponse{Truncated: r.Transcripts.Truncated()}
	page.Transcripts, err = s.Store.Transcripts(ctx, r, numberIn(req.GetPageToken()), transcriptsPerPage+1)
	if len(page.GetTranscripts()) > transcriptsPerPage {
		page.Transcripts = page.GetTranscripts()[:transcriptsPerPage]
		page.NextPageToken = strconv.Itoa(numberIn(page.GetTranscripts()[transcriptsPerPage-1].GetAgentId()))
	}
	return page, err
}

// GetTranscript implements TranscriptService. A page's token counts the entries before it.
func (s *Server) GetTranscript(ctx context.Context, req *runnerv1.GetTranscriptRequest) (*runnerv1.GetTranscriptResponse, error) {
	r, err := s.transcribed(ctx, req.GetRunId())
	if err != nil {
		return nil, err
	}
	var fold transcript.Fold
	var entries []transcript.Entry
	first, passed := numberIn(req.GetPageToken()), 0
	err = s.Store.TranscriptSteps(ctx, r, numberIn(req.GetAgentId()), func(step *runnerv1.TranscriptStep) bool {
		for _, entry := range fold.Add(step) {
			if passed++; passed > first {
				entries = append(entries, entry)
			}
		}
		return len(entries) <= entriesPerPage
	})
	if err != nil {
		return nil, err
	}
	page := new(runnerv1.GetTranscriptResponse)
	if page.Entries, err = s.fillEntries(ctx, r, entries[:min(len(entries), entriesPerPage)]); len(page.GetEntries()) < len(entries) {
		page.NextPageToken = strconv.Itoa(first + len(page.GetEntries()))
	}
	return page, err
}

// fillEntries loads as many of the entries as fit a page, and at least one.
func (s *Server) fillEntries(ctx context.Context, r *run.Run, entries []transcript.Entry) (filled []*runnerv1.TranscriptEntry, err error) {
	sizes, err := s.Store.TranscriptPartSizes(ctx, r, partsOf(entries))
	if err != nil {
		return nil, err
	}
	var total int64
	for i, entry := range entries {
		size := sizeOf(entry.Parts, sizes) + int64(len(entry.GetError().GetMessage()))
		if i > 0 && total+size > entryBytesPerPage {
			entries = entries[:i]
			break
		}
		total += size
	}
	bodies, err := s.loadParts(ctx, r, partsOf(entries), total)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		whole, err := entry.Fill(bodies)
		if err != nil {
			return nil, err
		}
		filled = append(filled, whole)
	}
	return filled, nil
}

// GetModelRequest implements TranscriptService.
func (s *Server) GetModelRequest(ctx context.Context, req *runnerv1.GetModelRequestRequest) (*runnerv1.GetModelRequestResponse, error) {
	r, err := s.transcribed(ctx, req.GetRunId())
	if err != nil {
		return nil, err
	}
	var fold transcript.Fold
	err = s.Store.TranscriptSteps(ctx, r, numberIn(req.GetAgentId()), func(step *runnerv1.TranscriptStep) bool {
		fold.Add(step)
		return fold.Calls < req.GetNumber()
	})
	if err != nil {
		return nil, err
	}
	request, unanswered := fold.Unanswered()
	known := fold.Calls
	if unanswered {
		known++
	}
	if req.GetNumber() > known {
		return nil, fault.New(fault.NotFound, "%s has no request %d: it has made %d", req.GetAgentId(), req.GetNumber(), known).
			WithHint("`trestle runs %s --transcript %s` gives each reply's number", r.ID, req.GetAgentId())
	}
	if req.GetNumber() == fold.Calls {
		request = fold.Answered()
	}
	parts := request.Parts()
	sizes, err := s.Store.TranscriptPartSizes(ctx, r, parts)
	if err != nil {
		return nil, err
	}
	bodies, err := s.loadParts(ctx, r, parts, sizeOf(parts, sizes))
	if err != nil {
		return nil, err
	}
	return request.Fill(bodies)
}

// transcribed returns a run, unless its transcripts have been deleted.
func (s *Server) transcribed(ctx context.Context, id string) (*run.Run, error) {
	r, err := s.Store.Run(ctx, org(ctx), strings.ToUpper(id))
	if err != nil {
		return nil, err
	}
	expired, err := s.Store.EventsExpired(ctx, r)
	if expired {
		return nil, fault.New(fault.NotFound, "the transcripts of run %s were deleted with its events, when their retention ended", r.ID).
			WithHint("the server's --event-retention says how long they are kept")
	}
	return r, err
}

func (s *Server) loadParts(ctx context.Context, r *run.Run, digests [][]byte, size int64) (transcript.Bodies, error) {
	if size > maxRequestBytes {
		return nil, fault.New(fault.LimitExceeded, "what was sent to the model is over the %d MiB that one answer may hold", maxRequestBytes>>20).
			WithHint("read its messages in the transcript, which comes in pages")
	}
	if err := rpc.ReserveAnswer(ctx, r.OrgID, size); err != nil {
		return nil, err
	}
	return s.Store.TranscriptParts(ctx, r, digests)
}

func partsOf(entries []transcript.Entry) (digests [][]byte) {
	for _, entry := range entries {
		digests = append(digests, entry.Parts...)
	}
	return digests
}

func sizeOf(digests [][]byte, sizes map[string]int64) (size int64) {
	for _, digest := range digests {
		size += sizes[string(digest)]
	}
	return size
}

// numberIn reads a page's token or an agent's ID, which the request's rules have checked. An empty one is 0.
func numberIn(text string) int {
	number, _ := strconv.Atoi(strings.TrimPrefix(text, "agent-"))
	return number
}
