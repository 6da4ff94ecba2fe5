package api

import (
	"context"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// FindPerson implements TokenService.
func (s *Server) FindPerson(_ context.Context, req *authv1.FindPersonRequest) (*authv1.FindPersonResponse, error) {
	return nil, fault.New(fault.NotFound, "%s has not signed in", req.GetEmail())
}
