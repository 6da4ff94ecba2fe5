package live_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func (w *watcher) show(text string) string {
	w.events = nil
	o := w.Command("print")
	say(o.Stdout(), text+"\n", time.Second)
	o.Close()
	return strings.TrimSuffix(w.text(), "\n")
}

func TestPathsAndVersionsStayReadable(t *testing.T) {
	watch(t, func(t *testing.T, w *watcher) {
		for _, plain := range []string{
			"tests/e2e/v2/i18n/oauth2_s3.test.ts", "src/i18n/a11y/e2e/S3Client/useOAuth2Login.tsx", "k8s.io/api/k8s/v1beta1/v2alpha1/ec2_s3.go",
			"torch-2.1.0+cu121-cp310-cp310-linux_x86_64.whl", "app-e2e-k8s-i18n-v2-rc1-arm64v8", "E2E_S3_I18N_K8S_V2_URL=on",
			"/usr/lib/x86_64-linux-gnu/log4j2/h2/p11-kit", `tests\e2e\v2\i18n\oauth2_s3.test.ts`,
		} {
			if got := w.show(plain); got != plain {
				t.Errorf("%s became %s", plain, got)
			}
		}
	})
}

func TestRandomTokensAreHiddenEvenInAPath(t *testing.T) {
	uuid := func(b []byte) string { return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16]) }
	watch(t, func(t *testing.T, w *watcher) {
		random, data := rand.NewChaCha8([32]byte{}), make([]byte, 30)
		for name, encode := range map[string]func([]byte) string{
			"hex": hex.EncodeToString, "base64": base64.StdEncoding.EncodeToString, "base64url": base64.URLEncoding.EncodeToString, "uuid": uuid,
		} {
			random.Seed([32]byte{})
			shown := 0
			for i := range 1000 {
				_, _ = random.Read(data)
				if w.show([]string{"", "sk_live_", "KEY=", "hooks/v2/"}[i%4]+encode(data)) != "…" {
					shown++
				}
			}
			if shown > 10 {
				t.Errorf("%d of 1000 in %s are shown", shown, name)
			}
		}
	})
}
