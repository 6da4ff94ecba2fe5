package program

import (
	"context"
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

// token serves auth.idToken() and auth.apiToken(). The mask knows a token
// before the program does.
func (h *Program) token(ctx context.Context, call *hostv1.TokenCall) (*hostv1.Reply, error) {
	m, audience := &h.minted, call.GetAudience()
	m.Lock()
	defer m.Unlock()
	if audience == "" && time.Since(m.apiAt) < apiTokenReuse {
		return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: m.apiToken}}, nil
	}
	if m.count++; m.count > maxMinted {
		return nil, fault.New(fault.LimitExceeded, "an attempt may have %d tokens made", maxMinted).WithHint("use each ID token for its 15 minutes")
	}
	var resp interface{ GetToken() string }
	if err := h.Lease.Retry(ctx, func() (err error) {
		if audience == "" {
			resp, err = h.Credentials.MintApiToken(ctx, &authv1.MintApiTokenRequest{})
		} else {
			resp, err = h.Credentials.MintIdToken(ctx, &authv1.MintIdTokenRequest{Audience: audience})
		}
		return err
	}); err != nil {
		return nil, err
	}
	name := mask.IDToken
	if audience == "" {
		name, m.apiToken, m.apiAt = mask.APIToken, resp.GetToken(), time.Now().Round(0)
	}
	h.Mask.Add(name, resp.GetToken())
	return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: resp.GetToken()}}, nil
}
