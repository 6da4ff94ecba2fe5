package api

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// SendEvent implements SessionService.
func (s *Server) SendEvent(ctx context.Context, req *runnerv1.SendEventRequest) (*runnerv1.SendEventResponse, error) {
	runID, payload := strings.ToUpper(req.GetId()), cmp.Or(req.GetPayloadJson(), "null")
	if !json.Valid([]byte(payload)) {
		return nil, fault.New(fault.Validation, "the event's payload is not JSON")
	}
	if n, err := s.Store.Session(ctx, org(ctx), runID); err == nil && n.LastRunID == "" {
		return &runnerv1.SendEventResponse{}, nil
	} else if err == nil {
		runID = n.LastRunID
	} else if !fault.Is(err, fault.NotFound) {
		return nil, err
	}
	if _, err := s.controllable(ctx, runID); err != nil {
		return nil, err
	}
	answer, _ := json.Marshal(map[string]string{"value": payload}) // As a text form's.
	by := access.From(ctx)
	var refusal error
	woken, err := s.Store.AnswerAll(ctx, org(ctx), runID, "event:"+req.GetEvent(), answerer(by.GetKey()), string(answer), s.Now(), func(g *store.Gate) bool {
		if g.GetMatchJson() == "" || !matches(g.Gate, payload) {
			return false
		}
		err := mayAnswer(g, by)
		refusal = cmp.Or(refusal, err)
		return err == nil
	})
	if err == nil && woken == 0 {
		err = refusal
	}
	return &runnerv1.SendEventResponse{Woken: woken}, err
}
