package checkpoint_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
)

// sh runs a script in the run's directory, which holds workspace and tmp.
func sh(t *testing.T, k *checkpoint.Keeper, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = k.Dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return strings.Join(strings.Fields(string(output)), " ")
}

// during returns the checkpoint of a watch that lasts as long as do.
func during(t *testing.T, watch *checkpoint.Watch, do func()) *journalv1.Checkpoint {
	t.Helper()
	watch.Begin()
	do()
	c := watch.Look()
	if watch.Store(t.Context(), c); !c.GetChanged() || c.GetSnapshot() == "" {
		t.Fatalf("the call gave the checkpoint %v", c)
	}
	return c
}

func call(t *testing.T, k *checkpoint.Keeper, script string) *journalv1.Checkpoint {
	t.Helper()
	return during(t, k.WatchCall(), func() { sh(t, k, script) })
}

// wantFiles compares each line of each file, as "path:line".
func wantFiles(t *testing.T, k *checkpoint.Keeper, want string) {
	t.Helper()
	if got := sh(t, k, `find tmp workspace -type f | LC_ALL=C sort | xargs grep . /dev/null || true`); got != want {
		t.Errorf("the files are %q, want %q", got, want)
	}
}

// attempts returns the Keepers of two attempts of one run.
func attempts(t *testing.T) (first, second *checkpoint.Keeper) {
	v := new(storage)
	first, _ = attempt(t, v, 0)
	second, _ = attempt(t, v, 100)
	return first, second
}

func TestACallBringsBackOnlyWhatItChanged(t *testing.T) {
	first, second := attempts(t)
	const start = "cd workspace; mkdir old; echo 1 > old/f; echo 1 > edited; "
	sh(t, first, start+"echo stale > token")
	c := call(t, first, "mv workspace/old workspace/new; echo 2 > workspace/edited; mkdir tmp/clone; echo 3 > tmp/clone/f")
	sh(t, second, start+"echo fresh > token; mkdir new; echo 4 > new/log")
	must(t, second.Restore(t.Context(), c))
	wantFiles(t, second, "tmp/clone/f:3 workspace/edited:2 workspace/new/f:1 workspace/new/log:4 workspace/token:fresh")
}

func TestACallLosesOnlyThePathsThatNewerWorkChanged(t *testing.T) {
	first, second := attempts(t)
	apart := call(t, first, "mkdir workspace/out; echo old > workspace/out/a")
	clashing := call(t, first, "echo old > workspace/out/b; echo old > workspace/out/c")
	call(t, second, "mkdir workspace/out; echo new > workspace/out/b")
	must(t, second.Restore(t.Context(), apart))
	if err := second.Restore(t.Context(), clashing); !errors.Is(err, checkpoint.ErrOverwritten) {
		t.Errorf("got %v, want ErrOverwritten", err)
	}
	wantFiles(t, second, "workspace/out/a:old workspace/out/b:new workspace/out/c:old")
}

func TestWhatIsRestoredDuringACallIsInItsCheckpointButIsNotItsWork(t *testing.T) {
	first, second := attempts(t)
	one, two := call(t, first, "echo 1 > workspace/f"), call(t, first, "echo 2 > workspace/f; echo 2 > workspace/g")
	three := call(t, first, "echo 3 > workspace/f")
	watch := second.WatchCall()
	outer := during(t, watch, func() {
		watch.Guard()
		must(t, second.Restore(t.Context(), one))
		must(t, second.Restore(t.Context(), two))
	})
	must(t, second.Restore(t.Context(), three))
	wantFiles(t, second, "workspace/f:3 workspace/g:2")

	third, _ := attempt(t, second.Storage.(*storage), 200)
	must(t, third.Restore(t.Context(), outer))
	wantFiles(t, third, "workspace/f:2 workspace/g:2")
}

func TestALockThatAnotherCallCaughtDoesNotComeBack(t *testing.T) {
	first, second := attempts(t)
	var other *journalv1.Checkpoint
	locking := during(t, first.WatchCall(), func() {
		other = call(t, first, "mkdir workspace/d; echo 1 > workspace/d/lock; echo 1 > workspace/d/f")
		sh(t, first, "rm workspace/d/lock")
	})
	must(t, second.Restore(t.Context(), other))
	must(t, second.Restore(t.Context(), locking))
	wantFiles(t, second, "workspace/d/f:1")
}

func TestAFileThatIsOpenStaysTheOneThatBearsItsName(t *testing.T) {
	first, second := attempts(t)
	c := call(t, first, "echo step > workspace/log")
	log, err := os.OpenFile(second.Dir+"/workspace/log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	must(t, err)
	defer log.Close()
	must(t, second.Restore(t.Context(), c))
	_, err = log.WriteString("later\n")
	must(t, err)
	wantFiles(t, second, "workspace/log:step workspace/log:later")
}

func TestTheWorkersOwnThingsAndPipesAreNeitherKeptNorRemoved(t *testing.T) {
	first, second := attempts(t)
	c := during(t, first.Watch(".", checkpoint.Temp), func() {
		sh(t, first, "cd tmp; echo 1 | tee kept .Xauthority-a bash-stdout-0123456789.log; mkfifo theirs; rmdir mounted")
	})
	sh(t, second, "cd tmp; mkdir d; echo 2 | tee extra d/extra .Xauthority-b; mkfifo d/pipe")
	must(t, second.Restore(t.Context(), c))
	if got := sh(t, second, "find tmp | LC_ALL=C sort"); got != "tmp tmp/.Xauthority-b tmp/d tmp/d/pipe tmp/kept tmp/mounted" {
		t.Errorf("$TMPDIR holds %s", got)
	}
}

// refusing fails its first Hold, once it is let go.
type refusing struct {
	*storage
	reached, letGo chan struct{}
	once           sync.Once
}

func (r *refusing) Hold(context.Context, string) (err error) {
	r.once.Do(func() {
		close(r.reached)
		<-r.letGo
		err = errors.New("refused")
	})
	return err
}

func TestACheckpointOutlivesTheFailureOfOneThatItSharedBytesWith(t *testing.T) {
	first, second := attempts(t)
	v := &refusing{storage: first.Storage.(*storage), reached: make(chan struct{}), letGo: make(chan struct{})}
	first.Storage = v
	sh(t, first, "echo 1 > workspace/f")
	failing, failed := first.Watch("."), &journalv1.Checkpoint{}
	var captures int64
	first.Still = func(_ context.Context, capture func()) int64 {
		capture()
		if captures++; captures == 2 {
			v.objects.Clear()
			close(v.letGo)
		}
		return captures
	}
	var storing sync.WaitGroup
	storing.Go(func() { failing.Store(t.Context(), failed) })
	<-v.reached
	c := during(t, first.Watch("."), func() { sh(t, first, "echo 2 > workspace/g") })
	storing.Wait()
	if failed.GetProblem() == "" || c.GetPosition() != 3 {
		t.Errorf("got %v and %v, want a failure, and the position of a second capture", failed, c)
	}
	must(t, second.Restore(t.Context(), c))
	wantFiles(t, second, "workspace/f:1 workspace/g:2")
}

// The release ddb0d20 wrote testdata/format1, for a step that made "made" beside "earlier" and "link".
func TestAReleasedCheckpointKeepsItsMeaning(t *testing.T) {
	v := new(storage)
	names, err := filepath.Glob("testdata/format1/*")
	must(t, err)
	for _, name := range names {
		data, err := os.ReadFile(name)
		must(t, errors.Join(err, v.PutPack(t.Context(), "sha256:"+filepath.Base(name), data)))
	}
	c := &journalv1.Checkpoint{
		Number: 2, Directories: []string{"."}, Changed: true, Created: [][]byte{[]byte("made")},
		Snapshot: "sha256:3a8e83783c0f15864228f8201db6fb59e4f74e9deede50b5b1ba7ffeb93e4a96",
	}
	k, _ := attempt(t, v, 2)
	sh(t, k, "echo 1 | tee workspace/extra tmp/extra")
	must(t, errors.Join(k.Check(t.Context(), c), k.Restore(t.Context(), c)))
	wantFiles(t, k, "tmp/extra:1 workspace/earlier:earlier workspace/made/file:made")

	// A checkpoint of format 2 builds on it.
	later := during(t, k.Watch("."), func() { sh(t, k, "test -d workspace/made/empty; cp workspace/link workspace/copy") })
	k, _ = attempt(t, v, 100)
	must(t, k.Restore(t.Context(), later))
	wantFiles(t, k, "workspace/copy:made workspace/earlier:earlier workspace/made/file:made")

	k, _ = attempt(t, v, 2)
	work(t, k, ".", "newer")
	if err := k.Restore(t.Context(), c); !errors.Is(err, checkpoint.ErrOverwritten) {
		t.Errorf("over newer work, got %v", err)
	}
	wantFiles(t, k, "workspace/made/file:made workspace/newer:newer")
}

func TestACheckpointOpensOnlyWithItsKey(t *testing.T) {
	first, second := attempts(t)
	const token = "k3v9-token-x7q2" // Too short to be compressed.
	c := call(t, first, "echo "+token+" > workspace/npmrc-of-a-command")
	for _, object := range first.Storage.(*storage).objects.Range {
		if stored := object.(string); strings.Contains(stored, token) || strings.Contains(stored, "npmrc-of") {
			t.Errorf("an object is in the clear: %q", stored)
		}
	}
	stranger, _ := attempt(t, first.Storage.(*storage), 100)
	stranger.Key = keyOf(1)
	if err := stranger.Restore(t.Context(), c); !fault.Is(err, fault.StorageDamaged) {
		t.Errorf("Restore() with another key = %v", err)
	}
	must(t, second.Restore(t.Context(), c))
	wantFiles(t, second, "workspace/npmrc-of-a-command:"+token)
}

func TestAFileThatIsWrittenAgainKeepsItsTimeIfItsContentIsTheSame(t *testing.T) {
	// Each pause lets the file system's clock move on.
	const sources = "sleep 0.02; cd workspace; echo 1 > same; echo 1 > edited; echo $$ > differs; sleep 0.02"
	const edit = "sleep 0.02; echo 2 > workspace/edited; sleep 0.02"
	first, second := attempts(t)
	sh(t, first, sources)
	build := call(t, first, "touch workspace/built")
	sh(t, first, edit)
	other := call(t, first, "touch tmp/other")

	sh(t, second, sources)
	must(t, second.Restore(t.Context(), build))
	sh(t, second, edit)
	must(t, second.Restore(t.Context(), other))
	for than, want := range map[string]string{"built": "differs edited", "../tmp/other": "differs"} {
		if got := sh(t, second, "cd workspace; find * -newer "+than); got != want {
			t.Errorf("the files that are newer than %s are %q, want %q", than, got, want)
		}
	}
}
