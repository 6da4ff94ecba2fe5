package embedded

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const defaultOrg = "default"

// signIn finds the key of the data directory's owner, or makes one: whoever can
// read the directory has everything in it anyway.
func (p *Platform) signIn(ctx context.Context) error {
	file := p.path("owner.key")
	lock := flock.New(file + ".lock")
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()

	saved, _ := os.ReadFile(file) // Whatever is wrong with it, a new key cures it.
	if p.Token = strings.TrimSpace(string(saved)); rpc.IsToken(p.Token) {
		_, err := authv1.NewKeyServiceClient(p.conn(rpc.Gateway, rpc.Auth)).WhoAmI(rpc.WithToken(ctx, p.Token), &authv1.WhoAmIRequest{})
		if !fault.Is(err, fault.Unauthorized) {
			return err
		}
	}
	orgs := authv1.NewOrgServiceClient(p.conn(rpc.Operator, rpc.Auth))
	var made interface{ GetToken() string }
	made, err := orgs.CreateOrg(ctx, &authv1.CreateOrgRequest{Name: defaultOrg})
	if fault.Is(err, fault.Conflict) {
		made, err = orgs.CreateOwnerKey(ctx, &authv1.CreateOwnerKeyRequest{Org: defaultOrg})
	}
	if err != nil {
		return err
	}
	p.Token = made.GetToken()
	return renameio.WriteFile(file, []byte(p.Token+"\n"), 0o600)
}
