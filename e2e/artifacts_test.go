package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestArtifactsArePublishedListedAndFetched(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow := publisher(t, "", `
			await artifacts.write("out/résumé.csv", "text/csv", "old");
			await artifacts.write(".profile", "text/plain", "");
			await artifacts.write("bytes", "image/png", new Uint8Array([9, 0, 255, 128, 9]).subarray(1, 4));
			return artifacts.write("out/résumé.csv", "text/csv", "a,€\n", { z: 1, a: [2] });`)
		r := c.run(flow.Dir)
		ref := decode[artifactRef](t, string(r.Output))
		matches(t, r.Stderr, "Published out/résumé.csv: trestle artifacts get "+ref.ID)

		all := c.artifacts(r.ID)
		if len(all) != 4 {
			t.Fatalf("listed %v", all)
		}
		equal(t, "the newest", fmt.Sprintf("%s %s %s %d %s %s", all[0].ID, all[0].Name, all[0].ContentType, all[0].Size, all[0].Metadata, all[0].Digest),
			fmt.Sprintf(`%s out/résumé.csv text/csv 6 {"z":1,"a":[2]} %s`, ref.ID, digestOf("a,€\n")))
		equal(t, "the workflow's", len(c.artifacts("--workflow", flow.Slug)), 4)
		equal(t, "those of one name", len(c.artifacts(r.ID, "--name", ref.Name)), 2)
		matches(t, c.ok("artifacts", r.ID), `out/résumé.csv +text/csv +6 B +`+flow.Slug)
		matches(t, c.fails("artifacts", "list", ref.ID), "there is no run")

		equal(t, "bytes", c.try("artifacts", "get", r.ID, "bytes", "-o", "-").Stdout, "\x00\xff\x80")
		equal(t, "an empty one", c.ok("artifacts", "get", r.ID, ".profile", "-o", "-"), "")
		c.ok("artifacts", "get", r.ID, ref.Name)
		matches(t, c.fails("artifacts", "get", all[3].ID), "résumé.csv exists already")
		matches(t, c.fails("artifacts", "get", r.ID, ".profile"), "no safe name")
		matches(t, c.fails("artifacts", "get", r.ID, "other"), `no artifact named "other"`)
		saved, err := os.ReadFile(filepath.Join(c.home, "résumé.csv"))
		must(t, err)
		equal(t, "the saved file", string(saved), "a,€\n")

		equal(t, "the link's body", c.follow(ref.URL).Body, "a,€\n")
		c.ok("artifacts", "delete", ref.ID, "--yes")
		equal(t, "a deleted one's link", c.follow(ref.URL).Status, http.StatusNotFound)
		equal(t, "the newest that is left", c.ok("artifacts", "get", r.ID, ref.Name, "-o", "-"), "old")
		matches(t, c.ok("audit"), `artifact\.delete +`+ref.ID)

		c.ok("workflows", "delete", flow.Slug, "--yes")
		equal(t, "a deleted workflow's", len(c.artifacts("--workflow", flow.Slug)), 0)
	})
}

func TestArtifactLinksExpireAndAreNeverPages(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		const page, plain = "<script>alert(1)</script>", "text/plain; charset=utf-8"
		refs := decode[[]artifactRef](t, c.output(publisher(t, "", `return Promise.all(
			["text/html", "image/svg+xml", "application/xhtml+xml", "text/javascript", "image/png", "x/unknown"].map((type) => artifacts.write('a"b.html', type, "`+page+`")));`).Dir))
		for i, want := range []string{plain, plain, plain, plain, "image/png", "application/octet-stream"} {
			got := c.follow(refs[i].URL)
			equal(t, "the answer", fmt.Sprint(got.Status, got.Body, got.Header.Get("Content-Type"), got.Header.Get("X-Content-Type-Options")), fmt.Sprint(200, page, want, "nosniff"))
			matches(t, got.Header.Get("Content-Security-Policy"), "default-src 'none'.*sandbox$")
			matches(t, got.Header.Get("Content-Disposition"), `; filename="a\\"b.html"`)
		}
		link := refs[0].URL
		for _, wrong := range []string{
			link[:len(link)-1], strings.Split(link, "?")[0], strings.Split(link, "&")[0], link + "%ff",
			strings.Replace(link, "expires=", "expires=9", 1), strings.Replace(link, refs[0].ID, refs[1].ID, 1),
		} {
			equal(t, wrong, c.follow(wrong).Status, http.StatusNotFound)
		}
		brief := c.ok("artifacts", "link", refs[0].ID, "--expires-in", "1s")
		eventually(t, "the link expires", func() bool { return c.follow(brief).Status != http.StatusOK })
		matches(t, c.follow(brief).Body, "permission_denied", "has expired")
		equal(t, "a new link", c.follow(c.ok("artifacts", "link", refs[0].ID, "--expires-in", "7d")).Body, page)
		matches(t, c.fails("artifacts", "link", refs[0].ID, "--expires-in", "8d"), "from 1s to 7d")
	})
}

func TestArtifactsAtTheirLimits(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow := publisher(t, "", `
			const big = Buffer.alloc(100 << 20, "seven b"), reused = new Uint8Array(1);
			const over = await artifacts.write("over", "a/b", new Uint8Array(big.length + 1)).catch((e) => e.code);
			const { url } = await artifacts.write("big", "a/b", big);
			await Promise.all(Array.from({ length: 40 }, (_, i) => artifacts.write("n" + i, "a/b", reused.fill(i))));
			return { over, url, digest: "sha256:" + (await import("node:crypto")).createHash("sha256").update(big).digest("hex") };`)
		r := c.run(flow.Dir)
		out := decode[struct{ Over, URL, Digest string }](t, string(r.Output))
		equal(t, "one byte more", out.Over, "LIMIT_EXCEEDED")
		equal(t, "the digest of 100 MiB", digestOf(c.follow(out.URL).Body), out.Digest)
		all := c.artifacts(r.ID)
		equal(t, "artifacts", len(all), 41)
		for _, a := range all[:len(all)-1] {
			var i byte
			_, _ = fmt.Sscanf(a.Name, "n%d", &i)
			equal(t, "the digest of "+a.Name, a.Digest, digestOf(string([]byte{i})))
		}
		c.ok("workflows", "delete", flow.Slug, "--yes")
	})
}

func TestArtifactsHoldNoSecretsAndAgentsUseThem(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		c.output(publisher(t, "", `await artifacts.write("foreign", "text/plain", "another run's")`).Dir)
		use := func(inputs ...string) (reply fakemodel.Reply) {
			for _, input := range inputs {
				reply.ToolCalls = append(reply.ToolCalls, fakemodel.ToolCall{Name: "artifacts", Input: input})
			}
			return reply
		}
		p := c.play(t, job{secrets: tideSecrets, descriptor: tideGrant, body: `const { artifacts } = await import("@trestle/sdk"), key = await secrets.get("TIDE_KEY");
			await artifacts.write("n-" + key, "a/b", "x".repeat((256 << 10) - 9) + key, { key });
			await artifacts.write("log", "text/plain", Buffer.from(btoa(key)));
			await artifacts.write("raw", "a/b", Buffer.from(key));
			await artifacts.write("image", "image/png", new Uint8Array(3));
			await artifacts.write("note", "text/plain", "older");
			await agent("Publish.")`,
			model: fakemodel.Steps(
				use(`{"action":"write","name":"note","content":"is `+tideKey+`"}`),
				use(`{"action":"read","name":"note"}`, `{"action":"read","name":"raw"}`, `{"action":"read","name":"n-`+tideMarker+`"}`,
					`{"action":"read","name":"image"}`, `{"action":"read","name":"foreign"}`,
					`{"action":"write","name":"a"}`, `{"action":"write","name":"a","content":"","contentType":"html"}`),
				fakemodel.Text("Done.")),
		}).returned("null")
		id := p.run.GetId()
		equal(t, "events", p.count("artifact_written"), 6)
		_, link, _ := strings.Cut(resultsOf(p.requests[1])[0], " at ")
		equal(t, "what the agent published", c.follow(link).Body, "is "+tideMarker)
		results := resultsOf(p.requests[2])
		for i, want := range []string{`^false is \[redacted:TIDE_KEY]$`, `^false \[redacted:TIDE_KEY]$`, `x\n\[Cut at 40000`, "binary file", "no artifact named", "needs content", "no media type"} {
			matches(t, results[len(results)-7+i], want)
		}
		noTideKey(t, "the list", c.ok("artifacts", id, "--json"))
		for _, name := range []string{"n-" + tideMarker, "log"} {
			text := c.ok("artifacts", "get", id, name, "-o", "-")
			matches(t, strings.TrimLeft(text, "x"), `^\[redacted:TIDE_KEY]`)
			noTideKey(t, name, text)
		}
		equal(t, "bytes that are no text", c.ok("artifacts", "get", id, "raw", "-o", "-"), tideKey)
	})
}

func TestDamagedArtifactIsNeverServedWhole(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	ref := decode[artifactRef](t, c.output(publisher(t, "", `return artifacts.write("a.bin", "a/b", new Uint8Array(1 << 20))`).Dir))
	stored, _ := filepath.Glob(filepath.Join(c.Dev.DataDir, "blobs/orgs/*/artifacts", ref.ID))
	must(t, os.WriteFile(stored[0], []byte(strings.Repeat("?", 1<<20)), 0o600))
	if body, err := get(bounded(t), ref.URL); err == nil || len(body) >= 1<<20 {
		t.Errorf("the link gave %d bytes, %v", len(body), err)
	}
	matches(t, c.fails("artifacts", "get", ref.ID), "damaged")
	if left, _ := filepath.Glob(filepath.Join(c.home, "*a.bin*")); len(left) > 0 {
		t.Errorf("the command left %q", left)
	}
	must(t, os.Remove(stored[0]))
	matches(t, c.follow(ref.URL).Body, "damaged or lost")
}

func TestArtifactsWithNoServer(t *testing.T) {
	t.Parallel()
	c := alone(t)
	ref := decode[artifactRef](t, c.output(publisher(t, "", `return artifacts.write("a", "text/plain", "kept")`).Dir))
	equal(t, "the artifact", c.ok("artifacts", "get", ref.ID, "-o", "-"), "kept")
	matches(t, c.fails("artifacts", "link", ref.ID), "trestle dev")
}

// publisher is a package whose program has the given body, and artifacts in scope.
func publisher(t *testing.T, fields, body string) pkg {
	return newPkg(t, fields, `import { artifacts } from "@trestle/sdk"; export default async (input) => {`+body+"\n};")
}

type artifactRef struct{ ID, Name, URL string }

type listedArtifact struct {
	ID, Name, ContentType, Digest string
	Size                          int
	Metadata                      json.RawMessage
}

func (c *client) artifacts(args ...string) []listedArtifact {
	c.t.Helper()
	return decode[[]listedArtifact](c.t, c.ok(append([]string{"artifacts", "list", "--json"}, args...)...))
}

func digestOf(body string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(body))) }

type followed struct {
	Status int
	Header http.Header
	Body   string
}

// follow reads a link, which must lead to c's server, with no token.
func (c *client) follow(link string) followed {
	c.t.Helper()
	if !strings.HasPrefix(link, c.URL+"/") {
		c.t.Fatalf("the link %q is not under %s", link, c.URL)
	}
	req, err := http.NewRequestWithContext(bounded(c.t), http.MethodGet, link, nil)
	must(c.t, err)
	resp, err := c.httpClient().Do(req)
	must(c.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(c.t, err)
	return followed{resp.StatusCode, resp.Header, string(body)}
}
