package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func TestArtifactsOutlastAnOutageOfTheirService(t *testing.T) {
	t.Parallel()
	// A short retention makes the runner sweep often.
	c := own(t, startMesh, map[string]string{"TRESTLE_EVENT_RETENTION": "4s"})
	service, stop := c.Mesh.Process(rpc.Artifact, 0), newCheckpoint(t)
	flow := publisher(t, "", fmt.Sprintf(`const refs = [];
		for (let i = 0; i < 6; i++) {
			const written = artifacts.write("n" + i, "a/b", new Uint8Array(4 << 20).fill(i));
			if (i === 2) await fetch(%q);
			refs.push(await written);
		}
		return refs;`, stop.URL))
	stop.Open()
	id := c.start(flow.Dir)
	receive(t, "a write is under way", stop.Reached)
	service.Kill()
	must(t, service.Start())
	r := c.await(id)
	equal(t, "attempts", r.Attempt, 1)
	refs := decode[[]artifactRef](t, string(r.Output))
	equal(t, "artifacts", len(c.artifacts(id)), 6)
	for _, ref := range refs {
		equal(t, "the size of "+ref.Name, len(c.follow(ref.URL).Body), 4<<20)
	}

	service.Kill()
	c.ok("workflows", "delete", flow.Slug, "--yes")
	must(t, service.Start())
	eventually(t, "the workflow's artifacts are gone", func() bool { return c.follow(refs[0].URL).Status == http.StatusNotFound })
}
