package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func headerOf(key, body string) *artifactv1.ArtifactHeader {
	return &artifactv1.ArtifactHeader{Name: "a", ContentType: "text/plain", Size: int64(len(body)), Digest: digestOf(body), RequestId: key}
}

// beginUpload sends a header, as a worker does, and returns what sends the rest.
func beginUpload(ctx context.Context, t *testing.T, conn grpc.ClientConnInterface, h *artifactv1.ArtifactHeader) func(body string) (id string, err error) {
	stream, err := artifactv1.NewArtifactServiceClient(conn).UploadArtifact(ctx)
	must(t, err)
	_ = stream.Send(&artifactv1.UploadArtifactRequest{Kind: &artifactv1.UploadArtifactRequest_Header{Header: h}})
	return func(body string) (string, error) {
		if err := stream.Send(&artifactv1.UploadArtifactRequest{Kind: &artifactv1.UploadArtifactRequest_Chunk{Chunk: []byte(body)}}); !errors.Is(err, io.EOF) {
			must(t, err)
		}
		resp, err := stream.CloseAndRecv()
		return resp.GetArtifact().GetId(), err
	}
}

// The test is the worker, and never renews its lease.
func TestArtifactUploadsAndTheQuota(t *testing.T) {
	bothModesOwn(t, map[string]string{"TRESTLE_LEASE": "10m", "TRESTLE_STORAGE_QUOTA": "100"}, func(t *testing.T, c *client) {
		flow := publisher(t, "", `return artifacts.write("a", "a/b", "x".repeat(input)).then((a) => a.id, (e) => e.code)`)
		write := func(size string) string { return decode[string](t, c.output(flow.Dir, "--input", size)) }
		first := write("60")
		equal(t, "a write past the quota", write("41"), "STORAGE_LIMIT")
		c.ok("artifacts", "delete", first, "--yes")
		foreign := write("50")

		ctx, conn := c.api()
		runID := c.start(newPkg(t, `"runs_on": {"kind": "self-hosted", "pool": "test"}`, "export default () => 1").Dir)
		claim, err := runnerv1.NewWorkerServiceClient(conn).Claim(rpc.WithToken(ctx, c.ok("workers", "token")),
			&runnerv1.ClaimRequest{Worker: &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "test", Pool: "test", Slots: 1}})
		must(t, err)
		ctx = rpc.WithToken(ctx, claim.GetAssignment().GetRunToken())
		refusedAs := func(code string) func(any, error) {
			return func(_ any, err error) {
				t.Helper()
				if !fault.Is(err, code) {
					t.Errorf("got %v, want %s", err, code)
				}
			}
		}
		refusedAs(fault.NotFound)(artifactv1.NewArtifactServiceClient(conn).GetArtifact(ctx, &artifactv1.GetArtifactRequest{Id: foreign}))

		body := strings.Repeat("b", 30) // There is room for it once, so each failure must give its share back.
		for _, sent := range []string{body[1:], body + "b", strings.ToUpper(body)} {
			refusedAs(fault.Validation)(beginUpload(ctx, t, conn, headerOf("", body))(sent))
		}
		id, err := beginUpload(ctx, t, conn, headerOf("k", body))(body)
		must(t, err)
		repeat := headerOf("k", body)
		repeat.MetadataJson = `{"set":[1]}`
		again, err := beginUpload(ctx, t, conn, repeat)("")
		must(t, err)
		equal(t, "a repeat", again, id)
		refusedAs(fault.Conflict)(beginUpload(ctx, t, conn, headerOf("k", "other"))("other"))

		late := beginUpload(ctx, t, conn, headerOf("", "late"))
		_, err = runnerv1.NewAttemptServiceClient(conn).Report(ctx, &runnerv1.ReportRequest{Outcome: &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{}}})
		must(t, err)
		refusedAs(fault.AttemptEnded)(late("late"))
		equal(t, "the run's artifacts", len(c.artifacts(runID)), 1)
		equal(t, "a write of one byte too many", write("21"), "STORAGE_LIMIT")
		matches(t, write("20"), "^[0-9A-Z]{26}$")
	})
}

func TestRetentionOfRuns(t *testing.T) {
	bothModesOwn(t, map[string]string{"TRESTLE_RUN_RETENTION": "4s", "TRESTLE_EVENT_RETENTION": "1ms"}, func(t *testing.T, c *client) {
		stop := newCheckpoint(t)
		flow := publisher(t, "", fmt.Sprintf(`for (let i = 0; i < 2500; i++) console.log(i);
			const ref = await artifacts.write("a", "a/b", "b"); if (input) await fetch(%q); return ref;`, stop.URL))
		open := c.start(flow.Dir, "--input", "true")
		receive(t, "the first run", stop.Reached)
		ended := c.run(flow.Slug)
		link := decode[artifactRef](t, string(ended.Output)).URL

		eventually(t, "only the run's outline is left", func() bool {
			return kinds(c.events(ended.ID)) == "queued pending running notice artifact_written output completed"
		})
		eventually(t, "its artifact is gone", func() bool { return c.follow(link).Status == http.StatusNotFound })
		matches(t, c.fails("runs", ended.ID), "there is no run")

		equal(t, "an open run's artifacts", len(c.artifacts(open)), 1)
		equal(t, "an open run's log", len(c.events(open, runnerv1.Channel_CHANNEL_LOG)), 2500)
	})
}

func TestRetentionOfArtifacts(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_ARTIFACT_RETENTION": "1s"})
	r := c.run(publisher(t, "", `return artifacts.write("a", "a/b", "b")`).Dir)
	eventually(t, "the bytes are gone", func() bool {
		left, _ := filepath.Glob(filepath.Join(c.Dev.DataDir, "blobs/orgs/*/artifacts/*"))
		return len(left) == 0
	})
	equal(t, "the link", c.follow(decode[artifactRef](t, string(r.Output)).URL).Status, http.StatusNotFound)
	equal(t, "the run", c.show(r.ID).Status, "completed")
	matches(t, alone(t).with("TRESTLE_RUN_RETENTION", "30").fails("runs"), "TRESTLE_RUN_RETENTION", "30d")
}
