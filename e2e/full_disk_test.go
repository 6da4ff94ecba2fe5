package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// smallDisk is a tmpfs that only one `trestle dev` has.
type smallDisk struct {
	t       *testing.T
	ballast string
}

// onSmallDisk starts a `trestle dev` whose directory "data" or "work" is 32 MiB.
func onSmallDisk(t *testing.T, name string, extra map[string]string) (*client, smallDisk) {
	c := own(t, startDev, extra)
	must(t, c.Dev.Stop())
	dir := filepath.Join(c.dir, name)
	c.Dev.Args = append([]string{
		"unshare", "--map-root-user", "--mount", "sh", "-ec",
		`mv "$0" "$0.old"; mkdir "$0"; mount -t tmpfs -o size=32m,mode=700 tmpfs "$0"; cp -a "$0.old/." "$0"; exec "$@"`, dir,
	}, c.Dev.Args...)
	c.Dev.Ready = func(ctx context.Context) error {
		_, err := get(ctx, c.URL+"/healthz")
		return err
	}
	must(t, c.Dev.Start())
	return c, smallDisk{t, fmt.Sprintf("/proc/%d/root%s/ballast", c.Dev.PID(), dir)}
}

func (d smallDisk) fill() {
	d.t.Helper()
	if err := os.WriteFile(d.ballast, make([]byte, 33<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatalf("filling the disk: %v", err)
	}
}

func (d smallDisk) clear() { must(d.t, os.Remove(d.ballast)) }

func TestAFullDataDirectoryRefusesWritesAndLosesNothing(t *testing.T) {
	t.Parallel()
	const lease = 3 * time.Second
	c, disk := onSmallDisk(t, "data", map[string]string{"TRESTLE_LEASE": lease.String()})
	stop, hookKey := newCheckpoint(t), c.ok("webhooks", "create", "full")
	earlier := decode[artifactRef](t, c.output(publisher(t, "", `return artifacts.write("a", "text/plain", "kept")`).Dir))
	flow := publisher(t, `"triggers": [{"kind": "manual"}, {"kind": "webhook", "name": "full"}], "workspace": {"persist": true}`, fmt.Sprintf(`const fs = await import("node:fs");
		if (input) return fs.statSync("file").size;
		await fetch(%q);
		fs.writeFileSync("file", "x".repeat(1 << 20));
		return artifacts.write("b", "a/b", new Uint8Array(1 << 20));`, stop.URL))
	c.ok("deploy", flow.Dir)
	id := c.start(flow.Slug)
	receive(t, "the program", stop.Reached)

	disk.fill()
	stop.Open()
	// It is larger than any room that the database has set aside.
	large := `"` + strings.Repeat("x", 8<<20) + `"`
	refusal := c.deliver("/hooks/full", large, "Authorization", "Bearer "+hookKey)
	matches(t, refusal, "the server's log has the cause.* 503$")
	matches(t, c.Dev.Log(), "disk is full")
	equal(t, "an earlier artifact", c.follow(earlier.URL).Body, "kept")
	logged := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(c.Dev.Log()) }
	eventually(t, "a renewal has failed", func() bool { return logged("RenewLease.*disk is full|disk is full.*RenewLease") })
	time.Sleep(lease + time.Second) // The lease runs out, and the runner has several turns to see that.
	equal(t, "the run's status", c.show(id).Status, "running")
	// The attempt alone would not show it: once there is room, a renewal may beat a runner that had been trying.
	const triedToEndALease = "watching leases failed.*disk is full"
	equal(t, "the runner tried to end the lease", logged(triedToEndALease), false)

	disk.clear()
	r := c.await(id)
	equal(t, "status and attempt", fmt.Sprint(r.Status, " ", r.Attempt), "completed 1")
	equal(t, "its artifact", len(c.follow(decode[artifactRef](t, string(r.Output)).URL).Body), 1<<20)
	equal(t, "its save", c.output(flow.Slug, "--input", "true"), fmt.Sprint(1<<20))
	equal(t, "runs", len(c.runsOf(flow.Slug)), 2)

	// The log's silence counts only because a runner that does try says so. The test
	// is now a worker that never renews, so nothing tells the runner of the outage.
	c.start(newPkg(t, inPool("silent"), echo).Dir)
	ctx, conn := c.with("TRESTLE_TOKEN", c.ok("workers", "token")).api()
	worker := &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "test", Pool: "silent", Slots: 1}
	_, err := runnerv1.NewWorkerServiceClient(conn).Claim(ctx, &runnerv1.ClaimRequest{Worker: worker})
	must(t, err)
	disk.fill()
	// It takes up the room that the database has set aside.
	matches(t, c.deliver("/hooks/full", large, "Authorization", "Bearer "+hookKey), " 503$")
	eventually(t, "the runner tries to end that lease", func() bool { return logged(triedToEndALease) })
}

func TestAWorkerWithAFullDiskFailsNoQueuedRun(t *testing.T) {
	t.Parallel()
	c, disk := onSmallDisk(t, "work", map[string]string{"TRESTLE_MIN_FREE_DISK": "4MiB", "TRESTLE_WARM_PROCESSES": "1"})
	keeper := newPkg(t, `"workspace": {"persist": true}, "concurrency": {"mode": "serial"}`, program(`
		if (input) fs.writeFileSync("file", "x".repeat(input));
		return fs.statSync("file").size;`))
	const size = "10000000"
	equal(t, "the first save", c.output(keeper.Dir, "--input", size), size)

	// The cache holds that save, and gives way.
	disk.fill()
	equal(t, "a run that needs the cache's room", c.output(newPkg(t, "", echo).Dir, "--input", "1"), "1")

	disk.clear()
	disk.fill()
	var ids []string
	for range 3 {
		ids = append(ids, c.start(keeper.Slug))
	}
	eventually(t, "the worker says that its disk is full, or a run ends", func() bool {
		return strings.Contains(c.Dev.Log(), "--min-free-disk") || c.show(ids[0]).EndTime != ""
	})
	for _, id := range ids {
		if r := c.show(id); r.EndTime != "" {
			t.Fatalf("a full disk ended a run: %+v", r)
		}
	}
	disk.clear()
	for _, id := range ids {
		equal(t, "the output once there is room", string(c.await(id).Output), size)
	}

	// Once the cache has given way, there is room for a run and none for this workspace.
	disk.fill()
	c.output(newPkg(t, "", echo).Dir, "--input", "1")
	must(t, os.WriteFile(disk.ballast, make([]byte, 24<<20), 0o600))
	r := c.run(keeper.Slug)
	matches(t, r.Error.Code+" "+r.Error.Message, "^CRASHED .*no room for the workspace")
	disk.clear()

	r = c.run(newPkg(t, `"resources": {"disk": "1GiB"}`, program(`fs.writeFileSync("file", Buffer.alloc(40 << 20));`)).Dir)
	matches(t, r.Status+" "+r.Error.Message, "^failed .*no space left")
	equal(t, "the run after one that filled the disk", c.output(keeper.Slug), size)
}
