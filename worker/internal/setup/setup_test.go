package setup

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v", out, err)
	}
	return string(out)
}

func TestInputsMatchAsFilesDo(t *testing.T) {
	files := []string{".bundle.mjs", "a.txt", "[id].txt", "i.txt", "py/a.txt", "py/deep/b.py", "python.md"}
	for pattern, want := range map[string]string{
		"py": "py/a.txt py/deep/b.py", "*.txt": "a.txt [id].txt i.txt", "[id].txt": "[id].txt", "**/a.txt": "a.txt py/a.txt",
		"?.txt": "a.txt i.txt", "p?/deep": "py/deep/b.py", "**": strings.Join(files[1:], " "),
	} {
		if got := strings.Join(Match([]string{pattern}, files), " "); got != want {
			t.Errorf("%s matches %q, want %q", pattern, got, want)
		}
	}
}

func TestTheKeyCoversAllThatTheCommandGets(t *testing.T) {
	keyOf := func(script string, r Recipe, org, environment, kind string) string {
		dir := t.TempDir()
		r, err := r.WithInputs(dir, strings.Fields(sh(t, dir, script+"; ls")))
		must(t, err)
		return r.key(org, environment, kind)
	}
	const files = "echo 1 > a"
	named := Recipe{Secrets: []string{"S"}}
	keys := []string{
		keyOf(files, Recipe{}, "", "", ""), keyOf("echo 2 > a", Recipe{}, "", "", ""), keyOf("echo 1 > b", Recipe{}, "", "", ""),
		keyOf(files+"; chmod +x a", Recipe{}, "", "", ""), keyOf(files, Recipe{Run: "x"}, "", "", ""),
		keyOf(files, Recipe{Egress: descriptor.Egress{Level: "none"}}, "", "", ""), keyOf(files, Recipe{}, "org", "", ""),
		keyOf(files, Recipe{}, "", "", "arm64"), keyOf(files, named, "", "", ""), keyOf(files, named, "", "staging", ""),
	}
	if len(slices.Compact(slices.Sorted(slices.Values(keys)))) != len(keys) {
		t.Errorf("some are equal: %v", keys)
	}
	if keyOf(files+"; touch -d 2001-01-01 a", Recipe{}, "", "staging", "") != keys[0] {
		t.Error("a file's time, or an environment whose secrets it does not get, changes the key")
	}
}

func TestAResultIsTheSameOnEveryWorker(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	sh(t, from, `mkdir -p bin empty closed; echo a > closed/a; ln closed/a 'ü b'; chmod 0 closed/a closed; echo x > bin/x; chmod 4700 bin/x
		touch -d '2001-01-01 00:00:00.9' bin/x; ln -s /usr/bin/env bin/env; ln -s bin lib64; touch "$(printf 'bad\377')" $(printf 'n%.0s' {1..200})`)
	var packed bytes.Buffer
	must(t, pack(t.Context(), from, Made{Secrets: redact.New()}, &packed))
	must(t, unpack(&packed, to))
	const list = `find . -printf '%p %y %m %l\n' | sort; stat -c %Y bin/x; cat closed/a 'ü b'`
	if made, fetched := sh(t, from, list), sh(t, to, list); made != fetched {
		t.Errorf("made:\n%s\nfetched:\n%s", made, fetched)
	}
}

func TestWhatCannotBeKeptIsNamed(t *testing.T) {
	made := Made{Secrets: redact.New(), Inside: "/opt/trestle/setup", Gone: []string{"/workspace"}}
	made.Secrets.Add("TOKEN", "registry-token")
	for script, want := range map[string]string{
		`(head -c 32760 /dev/zero; printf registry-token) > big`: "big holds the secret TOKEN",
		`mkdir registry-token`:             "holds the secret TOKEN",
		`ln -s registry-token link`:        "link holds the secret TOKEN",
		`ln -s /workspace/.uv/python py`:   "py is a link to /workspace/.uv/python",
		`ln -s ../../../workspace/lib lib`: "lib is a link to",
		`true`:                             "left $SETUP_DIR empty",
		`mkfifo pipe`:                      "pipe is a socket, a pipe",
		`truncate -s 11G sparse`:           "over the limit of 10 GiB",
	} {
		dir := t.TempDir()
		sh(t, dir, script)
		if err := pack(t.Context(), dir, made, io.Discard); !fault.Is(err, fault.SetupFailed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
	}
}

func TestAStoredResultCannotWriteOutsideItsDirectory(t *testing.T) {
	outside := t.TempDir()
	for i, headers := range [][]*tar.Header{
		{{Name: "../escaped"}},
		{{Name: "out", Typeflag: tar.TypeSymlink, Linkname: outside}, {Name: "out/escaped"}},
		{{Name: "out", Typeflag: tar.TypeSymlink, Linkname: outside + "/escaped"}, {Name: "out"}},
	} {
		var packed bytes.Buffer
		zw, _ := zstd.NewWriter(&packed)
		tw := tar.NewWriter(zw)
		for _, header := range headers {
			must(t, tw.WriteHeader(header))
		}
		must(t, tw.Close())
		must(t, zw.Close())
		dir := filepath.Join(outside, fmt.Sprint(i))
		must(t, os.Mkdir(dir, 0o755))
		err := unpack(&packed, dir)
		if _, statErr := os.Stat(filepath.Join(outside, "escaped")); err == nil || statErr == nil {
			t.Errorf("%s: %v", headers[0].Name, err)
		}
	}
}

// fullStore is the store of an org at its quota. It gives a claim to one caller at a time, and may begin with bytes that are damaged.
type fullStore struct {
	artifactv1.SetupServiceClient
	damaged, claimed atomic.Bool
}

func (s *fullStore) ClaimSetup(_ context.Context, req *artifactv1.ClaimSetupRequest, _ ...grpc.CallOption) (*artifactv1.ClaimSetupResponse, error) {
	found := &artifactv1.Setup{Id: "id", State: artifactv1.Setup_STATE_BUSY, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("other")))}
	if s.damaged.Load() && req.GetDamagedId() == "" {
		found.State = artifactv1.Setup_STATE_STORED
	} else if !req.GetHasCopy() && !s.claimed.Swap(true) {
		found.State = artifactv1.Setup_STATE_CLAIMED
	}
	return &artifactv1.ClaimSetupResponse{Setup: found}, nil
}

func (s *fullStore) ReleaseSetup(context.Context, *artifactv1.ReleaseSetupRequest, ...grpc.CallOption) (*artifactv1.ReleaseSetupResponse, error) {
	s.claimed.Store(false)
	return nil, nil
}

func (*fullStore) UploadSetup(context.Context, ...grpc.CallOption) (artifactv1.SetupService_UploadSetupClient, error) {
	return nil, fault.New(fault.StorageLimit, "full")
}

type emptyStream struct{ grpc.ClientStream }

func (emptyStream) Recv() (*artifactv1.DownloadSetupResponse, error) { return nil, io.EOF }

func (*fullStore) DownloadSetup(context.Context, *artifactv1.DownloadSetupRequest, ...grpc.CallOption) (artifactv1.SetupService_DownloadSetupClient, error) {
	return emptyStream{}, nil
}

// get counts in made each time that the command runs, and in slots each slot that is not taken back.
func get(t *testing.T, c *Cache, run string, made, slots *atomic.Int32) *Result {
	result, err := tryGet(t, c, run, made, slots)
	if err != nil {
		t.Error(err)
	}
	return result
}

func tryGet(t *testing.T, c *Cache, run string, made, slots *atomic.Int32) (*Result, error) {
	return c.Get(t.Context(), Request{
		Recipe: Recipe{Run: run}, Say: func(string, ...any) {}, Retry: func(_ context.Context, call func() error) error { return call() },
		Yield: func() { slots.Add(1) }, Regain: func(context.Context) error { slots.Add(-1); return nil },
		Make: func(_ context.Context, dir string) (Made, error) {
			made.Add(1)
			return Made{Secrets: redact.New()}, os.WriteFile(filepath.Join(dir, "file"), make([]byte, 1<<20), 0o644)
		},
	})
}

func TestADamagedCopyIsReplacedOnceNoRunUsesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{Store: new(fullStore), Dir: t.TempDir(), MaxBytes: 1 << 30})
		var made, slots atomic.Int32
		held := get(t, c, "a", &made, &slots)
		must(t, os.RemoveAll(held.Dir))
		if _, err := tryGet(t, c, "a", &made, &slots); !fault.Is(err, fault.Unavailable) {
			t.Errorf("while it is in use: %v", err)
		}
		held.Close()
		again := get(t, c, "a", &made, &slots)
		defer again.Close()
		if _, err := os.Stat(filepath.Join(again.Dir, "file")); err != nil || again.ID == held.ID {
			t.Errorf("it was not replaced: %v", err)
		}
	})
}

func TestWorkersThatShareADiskMakeAResultOnceThoughTheStoreIsFullOrDamaged(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		store := new(fullStore)
		store.damaged.Store(damaged)
		config := Config{Store: store, Dir: t.TempDir()}
		var made, slots atomic.Int32
		var all sync.WaitGroup
		results := make([]*Result, 50)
		for i := range results {
			all.Go(func() { results[i] = get(t, New(config), "a", &made, &slots) })
		}
		all.Wait()
		if made.Load() != 1 || slots.Load() != 0 {
			t.Errorf("made %d times, with %d slots lost", made.Load(), slots.Load())
		}
		runtime.KeepAlive(results)
	}
}

func TestTheCacheDropsWhatWasUsedLongestAgoAndNothingInUse(t *testing.T) {
	c := New(Config{Store: new(fullStore), Dir: t.TempDir(), MaxBytes: 3<<20 + 1<<19})
	must(t, os.Mkdir(filepath.Join(c.Dir, "left-by-a-killed-worker"), 0o755))
	var made, slots atomic.Int32
	use := func(run string) string {
		result := get(t, c, run, &made, &slots)
		result.Close()
		return result.Dir
	}
	held := get(t, c, "held", &made, &slots)
	defer held.Close()
	used := use("used")
	use("unused")
	sh(t, c.Dir, "touch -d 2001-01-01 *.json")
	use("used")
	want := []string{held.Dir, used, use("new")}
	slices.Sort(want)
	if got := strings.Fields(sh(t, c.Dir, `find "$PWD" -mindepth 1 -maxdepth 1 -type d | LC_ALL=C sort`)); !slices.Equal(got, want) {
		t.Errorf("it has %v, want %v", got, want)
	}
}
