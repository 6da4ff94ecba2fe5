package program

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

const (
	// maxMinted bounds the signing that an attempt can ask for.
	maxMinted = 2000
	// An API token is handed out again for a small part of its life.
	apiTokenReuse = 10 * time.Minute
)

// minted is the tokens that an attempt has been given.
type minted struct {
	sync.Mutex
	count    int
	apiToken string
	apiAt    time.Time
}

func (p *Program) secret(_ context.Context, name string) (*hostv1.Reply, error) {
	value, err := p.Secret(name)
	return textReply(value), err
}

// token serves auth.idToken() and auth.apiToken(). The mask knows a token
// before the program does.
func (p *Program) token(ctx context.Context, call *hostv1.TokenCall) (*hostv1.Reply, error) {
	m, audience := &p.minted, call.GetAudience()
	name := mask.IDToken
	if audience == "" {
		name = mask.APIToken
	}
	if p.Refused != nil { // It could reach nobody, and a call that holds it is known by the secret's name.
		token := "offline." + rand.Text()
		p.Mask.Add(name, token)
		return textReply(token), nil
	}
	m.Lock()
	defer m.Unlock()
	if audience == "" && time.Since(m.apiAt) < apiTokenReuse {
		return textReply(m.apiToken), nil
	}
	m.count++
	if m.count > maxMinted {
		return nil, fault.New(fault.LimitExceeded, "an attempt may have %d tokens made", maxMinted).WithHint("use each ID token for its 15 minutes")
	}
	var resp interface{ GetToken() string }
	err := p.Lease.Retry(ctx, func() (err error) {
		if audience == "" {
			resp, err = p.Credentials.MintApiToken(ctx, &authv1.MintApiTokenRequest{})
		} else {
			resp, err = p.Credentials.MintIdToken(ctx, &authv1.MintIdTokenRequest{Audience: audience})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if audience == "" {
		m.apiToken, m.apiAt = resp.GetToken(), time.Now().Round(0)
	}
	p.Mask.Add(name, resp.GetToken())
	return textReply(resp.GetToken()), nil
}
