package api

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const apiTokenLife = time.Hour

func (s *Server) sealed(claims string) string {
	mac := hmac.New(sha256.New, s.runTokenKey)
	mac.Write([]byte(claims))
	return fmt.Sprintf("%s_%x", claims, mac.Sum(nil))
}

var errNoTokens = fault.New(fault.Forbidden, "an evaluation has no tokens unless it names an environment").
	WithHint("add `--environment NAME` to `trestle eval`")

// MintApiToken implements CredentialService.
func (s *Server) MintApiToken(ctx context.Context, _ *authv1.MintApiTokenRequest) (*authv1.MintApiTokenResponse, error) { //nolint:revive // The generated name.
	caller := access.From(ctx)
	if caller.Grant.GetNoTokens() {
		return nil, errNoTokens
	}
	claims := fmt.Sprintf("%s%s_%s_%d_%d", access.APITokenPrefix, caller.GetOrgId(), caller.GetAttempt().GetRunId(), caller.GetAttempt().GetNumber(), time.Now().Add(apiTokenLife).Unix())
	return &authv1.MintApiTokenResponse{Token: s.sealed(claims)}, nil
}

var errStaleToken = fault.New(fault.Unauthorized, "the run's token has expired, or its run has ended").WithHint("call auth.apiToken() for a new one")

// programHolder asks the runner every time, so the token dies with its attempt.
func (s *Server) programHolder(ctx context.Context, token string) (*authv1.Principal, error) {
	parts := strings.Split(strings.TrimPrefix(token, access.APITokenPrefix), "_")
	if len(parts) != 5 || !hmac.Equal([]byte(token), []byte(s.sealed(access.APITokenPrefix+strings.Join(parts[:4], "_")))) {
		return nil, errBadToken
	}
	number, _ := strconv.ParseUint(parts[2], 10, 32) // We wrote both.
	expiry, _ := strconv.ParseInt(parts[3], 10, 64)
	resp, err := s.Attempts.GetGrant(ctx, &runnerv1.GetGrantRequest{OrgId: parts[0], RunId: parts[1], Attempt: uint32(number)})
	if fault.Is(err, fault.AttemptEnded) || time.Now().Unix() > expiry {
		return nil, errStaleToken
	}
	return &authv1.Principal{OrgId: parts[0], Kind: &authv1.Principal_Program{Program: &authv1.ProgramHolder{
		Attempt: &authv1.AttemptRef{RunId: parts[1], Number: uint32(number)}, Workflow: resp.GetGrant().GetWorkflow(), Permissions: resp.GetGrant().GetPermissions(),
	}}}, err
}

var errNoIssuer = fault.New(fault.Unsupported, "this installation issues no ID tokens").WithHint("the operator must set the auth service's --public-url")

// MintIdToken implements CredentialService.
func (s *Server) MintIdToken(ctx context.Context, req *authv1.MintIdTokenRequest) (*authv1.MintIdTokenResponse, error) { //nolint:revive // The generated name.
	caller := access.From(ctx)
	org, runID, grant := caller.GetOrgId(), caller.GetAttempt().GetRunId(), caller.Grant
	if grant.GetNoTokens() {
		return nil, errNoTokens
	}
	if !access.Permits(grant.GetPermissions(), "id_token:write") {
		return nil, fault.New(fault.Forbidden, "the workflow may not have an ID token").WithHint(`set permissions.id_token to "write" in its descriptor`)
	}
	if s.Issuer.URL == "" {
		return nil, errNoIssuer
	}
	environment, err := s.environmentClaim(ctx, org, grant.GetEnvironmentId())
	if err != nil {
		return nil, err
	}
	if err := s.db.Tx(ctx, func(tx database.Querier) error {
		return audit(ctx, tx, org, caller.Actor(), "id_token.mint", req.GetAudience())
	}); err != nil {
		return nil, err
	}
	// Clouds match the subject whole, so it is the same in every run. No slug or
	// name can hold a colon, so none can make up another's subject.
	subject := "org:" + org + ":workflow:" + grant.GetWorkflow() + ":env:" + environment
	token, err := s.Issuer.Mint(ctx, map[string]any{
		"aud": req.GetAudience(), "sub": subject, "org_id": org, "run_id": runID,
		"workflow": grant.GetWorkflow(), "workflow_id": grant.GetWorkflowId(),
		"environment": environment, "environment_id": grant.GetEnvironmentId(),
	})
	return &authv1.MintIdTokenResponse{Token: token}, err
}

// baseClaim stands for the base in an ID token. No environment's name can hold an "@".
const baseClaim = "@base"

// environmentClaim goes by the ID, so that a run of a deleted environment cannot
// speak for a later one of the same name.
func (s *Server) environmentClaim(ctx context.Context, org, id string) (string, error) {
	layers, err := s.layers(ctx, org, id)
	if err != nil {
		return "", err
	}
	return cmp.Or(layers[len(layers)-1].environment, baseClaim), nil
}

// GetRecordingKey implements CredentialService. The key goes by the workflow's
// ID, which a retry shares and a later workflow of the same name does not.
// Stored journals depend on this derivation, so it must never change.
func (s *Server) GetRecordingKey(ctx context.Context, _ *authv1.GetRecordingKeyRequest) (*authv1.GetRecordingKeyResponse, error) {
	caller := access.From(ctx)
	mac := hmac.New(sha256.New, s.recordingRoot)
	mac.Write([]byte(caller.GetOrgId() + "/" + caller.Grant.GetWorkflowId()))
	return &authv1.GetRecordingKeyResponse{Key: mac.Sum(nil)}, nil
}

// GetIssuer implements CredentialService.
func (s *Server) GetIssuer(ctx context.Context, _ *authv1.GetIssuerRequest) (*authv1.GetIssuerResponse, error) {
	if s.Issuer.URL == "" {
		return nil, errNoIssuer
	}
	keys, err := s.Issuer.KeySet(ctx)
	return &authv1.GetIssuerResponse{Url: s.Issuer.URL, KeysJson: keys}, err
}
