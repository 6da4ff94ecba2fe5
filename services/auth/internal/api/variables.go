package api

import (
	"context"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
)

// SetVariable implements VariableService.
func (s *Server) SetVariable(ctx context.Context, req *authv1.SetVariableRequest) (*authv1.SetVariableResponse, error) {
	err := s.changeSetting(ctx, "variable.set", req.GetEnvironment(), req.GetName(), func(tx database.Querier, where place) error {
		if err := where.checkRoom(ctx, tx, variableKind, req.GetName()); err != nil {
			return err
		}
		return where.put(ctx, tx, variableKind, req.GetName(), req.GetValue())
	})
	return &authv1.SetVariableResponse{}, err
}

// ListVariables implements VariableService.
func (s *Server) ListVariables(ctx context.Context, req *authv1.ListVariablesRequest) (*authv1.ListVariablesResponse, error) {
	settings, err := s.listSettings(ctx, req.GetEnvironment(), variableKind)
	resp := &authv1.ListVariablesResponse{}
	withheld := access.From(ctx).GetKey().GetRole() < apiv1.Role_ROLE_MEMBER
	for _, v := range settings {
		variable := &authv1.Variable{Name: v.name, ValueWithheld: withheld, UpdateTime: database.Timestamp(v.updatedAt)}
		if !withheld {
			variable.Value = v.value
		}
		resp.Variables = append(resp.Variables, variable)
	}
	return resp, err
}

// DeleteVariable implements VariableService.
func (s *Server) DeleteVariable(ctx context.Context, req *authv1.DeleteVariableRequest) (*authv1.DeleteVariableResponse, error) {
	err := s.changeSetting(ctx, "variable.delete", req.GetEnvironment(), req.GetName(), func(tx database.Querier, where place) error {
		if err := where.checkExists(ctx, tx, variableKind, req.GetName()); err != nil {
			return err
		}
		return where.remove(ctx, tx, variableKind, req.GetName())
	})
	return &authv1.DeleteVariableResponse{}, err
}
