package gateway

import (
	"encoding/json"
	"net/http"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	discoveryPath = "/.well-known/openid-configuration"
	keySetPath    = "/.well-known/jwks.json"
)

// issuer publishes what others need to verify the ID tokens of runs.
type issuer struct {
	credentials authv1.CredentialServiceClient
	door        *door
}

func (i issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !i.door.allow("the issuer") {
		refuse(w, r, fault.New(fault.RateLimit, "the keys have been asked for over %d times in a second", i.door.perSecond))
		return
	}
	resp, err := i.credentials.GetIssuer(r.Context(), &authv1.GetIssuerRequest{})
	if err != nil {
		_ = errorWriter.Write(w, r, public(err))
		return
	}
	var document any = json.RawMessage(resp.GetKeysJson())
	if r.URL.Path == discoveryPath {
		document = map[string]any{
			"issuer": resp.GetUrl(), "jwks_uri": resp.GetUrl() + keySetPath,
			"response_types_supported": []string{"id_token"}, "subject_types_supported": []string{"public"},
			"id_token_signing_alg_values_supported": []string{"RS256"},
			"claims_supported": []string{
				"iss", "sub", "aud", "iat", "exp", "jti", "org_id", "workflow", "workflow_id", "environment", "environment_id", "run_id",
			},
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "public, max-age=300")
	_ = json.NewEncoder(w).Encode(document)
}
