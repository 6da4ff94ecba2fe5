package api

import (
	"context"
	"crypto/hmac"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
)

// clientToken is signed, not stored, since a back end makes one for each page that it serves.
func (s *Server) clientToken(c *authv1.ClientHolder) string {
	return s.sealed(fmt.Sprintf("%s%s_%s_%t_%d",
		access.ClientTokenPrefix, c.GetMaker().GetId(), c.GetScopeId(), c.GetShowTools(), c.GetExpireTime().AsTime().UnixMilli()))
}

// MintClientToken implements TokenService.
func (s *Server) MintClientToken(_ context.Context, req *authv1.MintClientTokenRequest) (*authv1.MintClientTokenResponse, error) {
	return &authv1.MintClientTokenResponse{Token: s.clientToken(req.GetClient())}, nil
}

// clientHolder reads the maker's key every time, so that revoking it ends all of its client tokens.
func (s *Server) clientHolder(ctx context.Context, token string) (*authv1.Principal, error) {
	parts := strings.Split(strings.TrimPrefix(token, access.ClientTokenPrefix), "_")
	if len(parts) != 5 {
		return nil, errBadToken
	}
	expiry, _ := strconv.ParseInt(parts[3], 10, 64) // The signature fails if it is no number.
	client := &authv1.ClientHolder{
		Maker: &authv1.KeyHolder{Id: parts[0]}, ScopeId: parts[1], ShowTools: parts[2] == "true", ExpireTime: timestamppb.New(time.UnixMilli(expiry)),
	}
	if !hmac.Equal([]byte(token), []byte(s.clientToken(client))) {
		return nil, errBadToken
	}
	now := time.Now()
	if now.UnixMilli() >= expiry {
		return nil, access.ErrClientTokenExpired
	}
	key, err := scanKey(s.db.Row(ctx, selectKeys+`WHERE k.id = $1 AND (k.expires_at = 0 OR k.expires_at > $2)`, parts[0], now.UnixMicro()))
	if err != nil {
		return nil, database.OrMissing(err, errBadToken)
	}
	client.Maker = storedHolder{key: key}.principal().GetKey()
	return &authv1.Principal{OrgId: key.org, Kind: &authv1.Principal_Client{Client: client}}, nil
}
