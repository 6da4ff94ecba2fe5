package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

func TestOverTheCapOrQuotaTheRunCompletesAndTheOldStateStays(t *testing.T) {
	bothModesOwn(t, map[string]string{"TRESTLE_STORAGE_QUOTA": "8MiB"}, func(t *testing.T, c *client) {
		slug, other := c.newScribe(`"workspace": {"persist": true}`), c.newScribe(`"workspace": {"persist": true}`)
		const fill = "head -c 5000000 /dev/urandom > "
		// The checkpoints of these runs stay with their recordings, which must make room for each other and for the save.
		for range 3 {
			equal(t, "a file outside the workspace", c.sh(other, "head -c 3000000 /dev/urandom > $TMPDIR/f; ls $TMPDIR/f | wc -l"), "1")
		}
		c.sh(slug, fill+"old")
		recorded := c.run(other, "--input", `{"sh": "echo small > $TMPDIR/f"}`)
		for command, want := range map[string]string{
			"mkdir huge; truncate -s 513M huge/file": `not saved \(too_large\).*limit of 512 MiB.*huge/ \(513 MiB\)`,
			fill + "new":                             `not saved \(storage_limit\).*quota of 8.0 MiB.*workspace reset.*checkpoints of open runs`,
		} {
			r := c.run(slug, "--input", fmt.Sprintf(`{"sh": %q}`, command))
			equal(t, "status", r.Status, "completed")
			matches(t, r.Stderr, want)
			equal(t, "files", c.sh(slug, "ls"), "old")
		}
		c.ok("runs", recorded.ID, "--steps") // No recording goes for what cannot fit anyway.
		c.ok("workspace", "reset", slug, "--yes")
		c.sh(other, fill+"fits")
		equal(t, "files once a reset has made room", c.sh(other, "ls"), "fits")
		c.ok("workflows", "delete", other, "--yes")
		eventually(t, "the deleted workflow has made room", func() bool { return c.sh(slug, "ls; "+fill+"again") == "again" })
	})
}

func TestARunThatCannotRestoreFailsAndSavesNothing(t *testing.T) {
	t.Parallel()
	c := alone(t)
	// Its command is not recorded, so that no checkpoint is among the stored objects.
	flow := newPkg(t, `"workspace": {"persist": true}`, `import { fresh } from "@trestle/sdk";`+strings.Replace(scribe, "shell(sh)", "fresh(() => shell(sh))", 1))
	c.ok("deploy", flow.Dir)
	slug := flow.Slug
	c.sh(slug, "echo precious > file")
	stored, err := filepath.Glob(filepath.Join(c.Env["TRESTLE_DATA_DIR"], "blobs/orgs/*/snapshots/*"))
	must(t, err)
	equal(t, "objects", len(stored), 2)
	for _, name := range stored {
		good, err := os.ReadFile(name)
		must(t, err)
		must(t, os.WriteFile(name, bytes.ToUpper(good), 0o600))
		r := c.run(slug, "--input", `{"sh": "touch cold"}`)
		matches(t, r.Error.Code+" "+r.Error.Message, "^WORKSPACE_RESTORE_FAILED .*damaged")
		must(t, os.WriteFile(name, good, 0o600))
	}
	equal(t, "files", c.sh(slug, "ls; cat file"), "file precious")
}

// The test is the worker, and so has a run's token.
func TestARunCannotReadAnotherScopesSnapshotByItsDigest(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		slug, pool := c.newScribe(`"workspace": {"persist": true}`), unique("pool")
		c.sh(slug, "echo private > file")
		head := &artifactv1.GetObjectRequest{Digest: decode[[]struct{ Snapshot string }](t, c.ok("workspace", "history", slug, "--json"))[0].Snapshot}
		ctx, conn := c.api()
		objects := artifactv1.NewSnapshotServiceClient(conn)
		_, err := objects.GetObject(ctx, head)
		must(t, err)

		id := c.start(c.newScribe(inPool(pool)))
		claim, err := runnerv1.NewWorkerServiceClient(conn).Claim(rpc.WithToken(ctx, c.ok("workers", "token")),
			&runnerv1.ClaimRequest{Worker: &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "test", Pool: pool, Slots: 1}})
		must(t, err)
		if _, err := objects.GetObject(rpc.WithToken(ctx, claim.GetAssignment().GetRunToken()), head); !fault.Is(err, fault.NotFound) {
			t.Errorf("another scope's run got %v", err)
		}
		c.ok("cancel", id)
	})
}

func TestASelfHostedWorkerKeepsItsOwnWorkspaces(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		pool, disks := unique("pool"), []string{t.TempDir(), t.TempDir()}
		slug := c.newScribe(`"workspace": {"persist": true}, ` + inPool(pool))
		start := func(disk string) *process {
			p, _ := c.selfHosted("--pool", pool, "--state-dir", disk)
			return p
		}
		stop := func(p *process) {
			must(t, p.Process.Signal(os.Interrupt))
			p.wait()
		}
		keeper := start(disks[0])
		c.sh(slug, "echo 1 >> log")
		start(disks[1])
		for range 4 {
			c.sh(slug, "echo more >> log")
		}
		ctx, conn := c.api()
		head := decode[[]struct{ Snapshot string }](t, c.ok("workspace", "history", slug, "--json"))[0]
		if _, err := artifactv1.NewSnapshotServiceClient(conn).GetObject(ctx, &artifactv1.GetObjectRequest{Digest: head.Snapshot}); !fault.Is(err, fault.NotFound) {
			t.Errorf("asking the artifact service for the snapshot gave %v", err)
		}
		matches(t, c.ok("workspace", "show", slug), `22 B .* machine-\d+`)
		matches(t, c.fails("workspace", "pull", slug, t.TempDir()), "never uploads")
		matches(t, c.fails("workspace", "diff", slug), "never uploads")
		c.ok("workspace", "rollback", slug, "2")

		stop(keeper)
		id := c.start(slug, "--input", `{"sh": "cat log"}`)
		matches(t, c.show(id).QueuedReason, `kept by the worker machine-\d+`)
		keeper = start(disks[0])
		equal(t, "the log after a rollback and a restart", string(c.await(id).Output), `"1 more"`)

		stop(keeper)
		id = c.start(slug, "--input", `{"sh": "ls"}`)
		c.ok("workspace", "reset", slug, "--yes")
		equal(t, "files on the other worker", string(c.await(id).Output), `""`)
		kept := func() bool {
			files, err := filepath.Glob(filepath.Join(disks[0], "v1/*/*/*"))
			must(t, err)
			return len(files) > 0
		}
		equal(t, "the first disk has files", kept(), true)
		start(disks[0])
		eventually(t, "the reset has reached the first disk", func() bool { return !kept() })
	})
}

// Each run replaces every file with ones that bear its generation, and says
// which generation it found just before it returns.
const regenerate = `import { randomBytes } from "node:crypto";
import fs from "node:fs";
export default async ({ generation, stop }) => {
	const found = fs.existsSync("files") ? fs.readdirSync("files")[0].split("-")[0] : 0;
	fs.rmSync("files", { recursive: true, force: true });
	fs.mkdirSync("files");
	for (let i = 0; i < 20; i++) fs.writeFileSync("files/" + generation + "-" + i, randomBytes(128 << 10));
	await fetch(stop + "?" + found);
};`

// savedGeneration downloads the head, which must be all of one generation.
func (c *client) savedGeneration(slug string) int {
	c.t.Helper()
	ctx, conn := c.api()
	var generations []string
	must(c.t, rpc.Retry(ctx, func() error {
		now, err := runnerv1.NewWorkspaceServiceClient(conn).GetWorkspace(ctx, &runnerv1.GetWorkspaceRequest{Scope: &runnerv1.WorkspaceScope{Workflow: slug}})
		if err != nil {
			return err
		}
		stream, err := artifactv1.NewSnapshotServiceClient(conn).DownloadSnapshot(ctx, &artifactv1.DownloadSnapshotRequest{Snapshot: now.GetWorkspace().GetHead().GetSnapshot()})
		if err != nil {
			return err
		}
		generations = nil
		for archive := tar.NewReader(rpc.ChunkReader(stream.Recv)); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if header.Size == 128<<10 {
				generations = append(generations, strings.Split(filepath.Base(header.Name), "-")[0])
			}
		}
	}))
	if len(generations) != 20 || generations[0] != generations[19] {
		c.t.Fatalf("the snapshot has files of the generations %v", generations)
	}
	generation, err := strconv.Atoi(generations[0])
	must(c.t, err)
	return generation
}

// The lease is long so that no killed run starts again, and sweeps are frequent
// so that they meet the saves.
func TestAKillInASaveLeavesTheOldOrTheNewSnapshot(t *testing.T) {
	kills := int(setting(t, "TRESTLE_TEST_KILLS", 24)) // `make chaos` has more.
	settings := map[string]string{"TRESTLE_LEASE": "10m", "TRESTLE_SWEEP_INTERVAL": "50ms", "TRESTLE_UPLOAD_GRACE": "5s", "TRESTLE_WARM_PROCESSES": "0"}
	bothModesOwn(t, settings, func(t *testing.T, c *client) {
		var victims []*servers.Process
		if c.Mesh == nil {
			victims = append(victims, &c.Dev.Process)
		} else {
			c.Mesh.Process("worker", 1).Kill()
			victims = append(victims, &c.Mesh.Process("worker", 0).Process, &c.Mesh.Process("artifact", 0).Process)
		}
		flow, stop := newPkg(t, `"workspace": {"persist": ["files"]}`, regenerate), newCheckpoint(t)
		stop.Open()
		input := func(generation int) string {
			return fmt.Sprintf(`{"generation": %d, "stop": %q}`, generation, stop.URL)
		}
		c.output(flow.Dir, "--input", input(1))
		<-stop.Reached
		// Cheaper than a command. With wait, a repeat returns the same run once it has ended.
		start := func(generation int, wait bool) *runnerv1.Run {
			ctx, conn := c.api()
			defer conn.Close()
			var resp *runnerv1.StartRunResponse
			must(t, rpc.Retry(ctx, func() (err error) {
				resp, err = runnerv1.NewRunServiceClient(conn).StartRun(ctx,
					&runnerv1.StartRunRequest{Workflow: flow.Slug, InputJson: input(generation), RequestId: fmt.Sprint(generation), Wait: wait})
				return err
			}))
			return resp.GetRun()
		}

		random, window, saved := rand.New(rand.NewPCG(4, 50)), 100*time.Millisecond, 1
		outcomes := map[string]int{}
		for generation := 2; generation < 2+kills; generation++ {
			start(generation, false)
			found := receive(t, "the end of the program", stop.Reached)
			// A save whose last call was under way at the kill may have landed since.
			if found != fmt.Sprint(saved) && found != fmt.Sprint(generation-1) {
				t.Fatalf("run %d found generation %s, and %d was saved", generation, found, saved)
			}
			time.Sleep(time.Duration(random.Float64() * float64(window)))
			which := generation % len(victims)
			victims[which].Kill()
			must(t, victims[which].Start())
			if which == 1 { // The worker outlasts the artifact service's restart.
				equal(t, "status", start(generation, true).GetStatus(), runnerv1.RunStatus_RUN_STATUS_COMPLETED)
				saved = c.savedGeneration(flow.Slug)
				equal(t, "the saved generation", saved, generation)
				continue
			}
			// The window follows the length of a save on this machine.
			switch saved = c.savedGeneration(flow.Slug); fmt.Sprint(saved) {
			case found:
				outcomes["old"], window = outcomes["old"]+1, window*3/2
			case fmt.Sprint(generation):
				outcomes["new"], window = outcomes["new"]+1, window/2
			default:
				t.Fatalf("run %d found generation %s, and left %d", generation, found, saved)
			}
		}
		if t.Log(outcomes, window); len(outcomes) != 2 {
			t.Error("the kills did not fall on both sides of the save")
		}
	})
}
