package api

import (
	"context"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// ReadJournal implements JournalService.
func (s *Server) ReadJournal(ctx context.Context, req *runnerv1.ReadJournalRequest) (*runnerv1.ReadJournalResponse, error) {
	r, err := s.self(ctx)
	if err != nil {
		return nil, err
	}
	records, err := s.Store.Journal(ctx, r, req.GetAfter())
	return &runnerv1.ReadJournalResponse{Records: records}, err
}
