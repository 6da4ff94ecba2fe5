package auth_test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth"
)

// workflowRunner says that every run is alive, and is of one workflow.
type workflowRunner struct {
	grpc.ClientConnInterface
	workflowID string
}

func (r workflowRunner) Invoke(_ context.Context, _ string, _, reply any, _ ...grpc.CallOption) error {
	reply.(*runnerv1.GetGrantResponse).Grant = &runnerv1.Grant{WorkflowId: r.workflowID}
	return nil
}

// recordingKey starts the service anew, and asks it for the key of a new run.
func recordingKey(t *testing.T, secrets auth.SecretStore, org, workflowID string) string {
	ctx := t.Context()
	db := must(database.OpenSQLite(filepath.Join(t.TempDir(), "auth.db")))
	t.Cleanup(func() { _ = db.Close() })
	made := must(auth.New(ctx, auth.Config{KeyLife: 24 * time.Hour}, db, secrets, workflowRunner{workflowID: workflowID}))
	server := rpc.NewServer(made.Guard(), slog.New(slog.DiscardHandler))
	made.Register(server)
	t.Cleanup(server.Stop)
	connect := func(caller string) grpc.ClientConnInterface {
		pipe := must(rpc.NewPipe(caller))
		t.Cleanup(func() { _ = pipe.Close() })
		pipe.Attach(server)
		return pipe
	}
	minted := must(authv1.NewTokenServiceClient(connect(rpc.Runner)).MintRunToken(ctx,
		&authv1.MintRunTokenRequest{OrgId: org, Attempt: &authv1.AttemptRef{RunId: rpc.NewID(), Number: 1}}))
	got := must(authv1.NewCredentialServiceClient(connect(rpc.Gateway)).GetRecordingKey(rpc.WithToken(ctx, minted.GetToken()), &authv1.GetRecordingKeyRequest{}))
	return fmt.Sprintf("%x", got.GetKey())
}

func TestARecordingKeyLastsAndIsOneWorkflows(t *testing.T) {
	const org, otherOrg = "0000000000000000000000000A", "0000000000000000000000000B"
	secrets := must(auth.OpenSecretFile(t.Context(), t.TempDir(), ""))
	key := recordingKey(t, secrets, org, "one")
	must(0, secrets.Delete(t.Context(), "keys/run-token"))
	if again := recordingKey(t, secrets, org, "one"); again != key {
		t.Error("the key changed with a restart, a new signing key and another run")
	}
	if recordingKey(t, secrets, org, "two") == key || recordingKey(t, secrets, otherOrg, "one") == key {
		t.Error("another workflow or another org has the same key")
	}

	// Stored journals can be read only while this holds.
	must(0, secrets.Put(t.Context(), "keys/recording", "root"))
	if got, want := recordingKey(t, secrets, org, "one"), "b33bf70824ae7fd9e09c62bc6938fb9a4db50ac0de1208c164576b6c7a2d02ed"; got != want {
		t.Errorf("the key is %s, want %s", got, want)
	}
}
