// Package issuer signs OIDC tokens, and rotates its key without a gap.
//
// A new key is published an hour before it signs, which is longer than verifiers
// keep a key set. The old one stays published until the rotation after.
package issuer

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/secretstore"
)

const (
	tokenLife = 15 * time.Minute
	lead      = time.Hour
	// MinKeyLife lets every token of a key expire before that key is withdrawn.
	MinKeyLife = 2 * time.Hour
)

// Issuer keeps no state of its own, so any number may share a database.
type Issuer struct {
	URL     string
	KeyLife time.Duration
	DB      *database.DB
	Signer  secretstore.Signer
	Now     func() time.Time
}

type key struct {
	jose.JSONWebKey
	number    int
	createdAt time.Time
}

func name(number int) string { return fmt.Sprint("oidc-", number) }

func scanKey(scan database.Scan) (k key, err error) {
	var der []byte
	var created int64
	if err := scan(&k.number, &der, &created); err != nil {
		return k, err
	}
	if k.Key, err = x509.ParsePKIXPublicKey(der); err != nil {
		return k, err
	}
	id, err := k.Thumbprint(crypto.SHA256)
	k.KeyID, k.Algorithm, k.Use, k.createdAt = "trestle-"+base64.RawURLEncoding.EncodeToString(id), string(jose.RS256), "sig", time.UnixMicro(created)
	return k, err
}

// keys returns the newest two, newest first, having made one if it is time.
func (i *Issuer) keys(ctx context.Context) ([]key, error) {
	for {
		keys, err := database.List(ctx, i.DB.Querier, scanKey, `SELECT number, public_key, created_at FROM auth_signing_keys ORDER BY number DESC LIMIT 2`)
		if err != nil || len(keys) > 0 && i.Now().Sub(keys[0].createdAt) < i.KeyLife {
			return keys, err
		}
		number := append(keys, key{})[0].number + 1
		der, err := i.Signer.PublicKey(ctx, name(number))
		if err != nil {
			return nil, err
		}
		if err := i.DB.Write(ctx, `INSERT INTO auth_signing_keys (number, public_key, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
			number, der, i.Now().UnixMicro()); err != nil {
			return nil, err
		}
	}
}

// KeySet returns the published keys as JSON.
func (i *Issuer) KeySet(ctx context.Context) (string, error) {
	keys, err := i.keys(ctx)
	if err != nil {
		return "", err
	}
	var set jose.JSONWebKeySet
	for _, k := range keys {
		set.Keys = append(set.Keys, k.JSONWebKey)
	}
	text, err := json.Marshal(set)
	return string(text), err
}

// Mint adds the issuer, the times and an ID to claims, and signs them.
func (i *Issuer) Mint(ctx context.Context, claims map[string]any) (string, error) {
	keys, err := i.keys(ctx)
	if err != nil {
		return "", err
	}
	now, k := i.Now(), keys[0]
	if now.Sub(k.createdAt) < lead {
		k = keys[len(keys)-1]
	}
	claims["iss"], claims["jti"], claims["iat"], claims["exp"] = i.URL, rpc.NewID(), now.Unix(), now.Add(tokenLife).Unix()
	payload, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	encode := base64.RawURLEncoding.EncodeToString
	// The key's ID comes first, which makes access.IDTokenPrefix.
	signed := encode(fmt.Appendf(nil, `{"kid":%q,"alg":"RS256","typ":"JWT"}`, k.KeyID)) + "." + encode(payload)
	signature, err := i.Signer.Sign(ctx, name(k.number), []byte(signed))
	return signed + "." + encode(signature), err
}
