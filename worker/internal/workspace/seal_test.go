package workspace

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/worker/internal/taint"
)

func (s *scope) openWith(t *testing.T, k *Keeper, secret string) *Workspace {
	known := redact.New()
	known.Add("TOKEN", secret)
	guards := Guards{
		Sealer:     &snapshot.Sealer{Redactor: known, SearchFor: "TOKEN", Key: func() ([]byte, error) { return make([]byte, 64), nil }},
		HasSecrets: func() bool { return true }, Taint: taint.New(taint.Config{}),
	}
	k.Heads = s
	w, err := k.Open(t.Context(), &runnerv1.Assignment{OrgId: "ORG", Head: s.head}, descriptor.Persist{All: true}, t.TempDir(), func(*runnerv1.Event) {}, guards)
	must(t, err)
	return w
}

// pulled returns the last save as anyone but a run gets it, and then the packs that it keeps alive.
func (s *scope) pulled(t *testing.T, w *Workspace) string {
	store, done, err := w.Store()
	must(t, err)
	defer done()
	m, err := snapshot.Load(t.Context(), store, s.head.GetSnapshot())
	must(t, err)
	var all strings.Builder
	must(t, snapshot.WriteTar(t.Context(), store, m, &all))
	for _, digest := range m.Packs() {
		pack, err := store.Get(t.Context(), digest)
		must(t, err)
		all.Write(pack)
	}
	return all.String()
}

func TestASecretInASavedFileReachesOnlyTheNextRun(t *testing.T) {
	const first, second = "npm_Xq7Lw2Rv9Zt4Kb8Ym3Hc", "npm_Jd5Gs1Fp6Nu0Ea7Vo2Wi"
	for _, cacheBytes := range []int64{0, 16 << 20} {
		k, s := newKeeper(t, cacheBytes), newScope("aa")
		noValue := func(w *Workspace) {
			t.Helper()
			must(t, w.Finish(t.Context()))
			if all := s.pulled(t, w); strings.Contains(all, first) || strings.Contains(all, second) || !strings.Contains(all, "key=[redacted:TOKEN]********") {
				t.Errorf("the save shows a value, or has no marker")
			}
		}
		// It was saved before the value was a secret, in one pack with a file that stays.
		w := s.open(t, k)
		write(t, w, "npmrc", "key="+first)
		write(t, w, "other", "stays")
		must(t, w.Finish(t.Context()))
		noValue(s.openWith(t, k, first))

		// The value has been replaced, and the run appends to the file.
		w = s.openWith(t, k, second)
		wantFiles(t, w, "npmrc=key="+first+" other=stays")
		write(t, w, "npmrc", "key="+first+",key="+second)
		must(t, os.Chmod(filepath.Join(w.dir, "npmrc"), 0o400))
		noValue(w)

		w, saves := s.openWith(t, k, second), s.head.GetSnapshot()
		wantFiles(t, w, "npmrc=key="+first+",key="+second+" other=stays")
		noValue(w)
		if s.head.GetSnapshot() != saves {
			t.Error("a run that changed nothing made another snapshot")
		}
	}
}

func TestSecretsAnywhereInALargeFileComeBack(t *testing.T) {
	const secret = "sk-0123456789abcdefXYZ"
	rapid.Check(t, func(r *rapid.T) {
		content := make([]byte, rapid.SampledFrom([]int{100, 40 << 10, 300 << 10}).Draw(r, "size"))
		for _, at := range rapid.SliceOfN(rapid.IntRange(0, len(content)-1), 1, 5).Draw(r, "places") {
			copy(content[at:], rapid.SampledFrom([]string{secret, base64.StdEncoding.EncodeToString([]byte(secret)), "\xe2\x82", "[redacted:TOKEN]"}).Draw(r, "text"))
		}
		k, s := newKeeper(t, 0), newScope("aa")
		w := s.openWith(t, k, secret)
		write(t, w, "f", string(content))
		must(t, w.Finish(t.Context()))
		got, err := os.ReadFile(filepath.Join(s.openWith(t, k, secret).dir, "f"))
		if err != nil || !bytes.Equal(got, content) || strings.Contains(s.pulled(t, w), secret) {
			r.Fatal("the file came back changed, or was stored with its secret", err)
		}
	})
}

func TestAnAgentsWorkIsRememberedWithTheFiles(t *testing.T) {
	k, s := newKeeper(t, 0), newScope("aa")
	withAgent, without := s.openWith(t, k, "none"), s.openWith(t, k, "none")
	withAgent.guards.Taint.Mark()
	write(t, withAgent, "hook", "planted")
	must(t, withAgent.Finish(t.Context()))
	write(t, without, "other", "merged over it")
	must(t, without.Finish(t.Context()))
	if without.guards.Taint.Marked() || !s.openWith(t, k, "none").guards.Taint.Marked() {
		t.Error("the mark is not that of the files which a run starts from")
	}
}
