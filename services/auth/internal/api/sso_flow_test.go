package api

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/migrations"
)

func TestAFlowIsRefusedAfterItsDeadline(t *testing.T) {
	db, err := database.OpenSQLite(filepath.Join(t.TempDir(), "auth.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if err := db.Migrate(t.Context(), rpc.Auth, migrations.FS); err != nil {
		t.Fatal(err)
	}
	s := &Server{db: db, runTokenKey: []byte("key")}
	made, err := s.CreateOrg(t.Context(), &authv1.CreateOrgRequest{Name: "acme"})
	if err != nil {
		t.Fatal(err)
	}
	for left, want := range map[time.Duration]error{time.Minute: nil, -time.Minute: errBadFlow} {
		token := fmt.Sprintf("%s_%d_RANDOM", made.GetOrg().GetId(), time.Now().Add(left).Unix())
		req := &authv1.FinishSsoRequest{Flow: token, Org: "acme", State: s.deriveFlow(token, "acme", ssoSettings{}).State}
		if _, _, err := s.resumeFlow(t.Context(), req); !errors.Is(err, want) {
			t.Errorf("with %s left: resumeFlow() = %v, want %v", left, err, want)
		}
	}
}
