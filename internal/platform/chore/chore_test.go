package chore_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
)

func TestAChoreThatPanicsIsLoggedAndRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var log strings.Builder
		calls := 0
		chore.Repeat(ctx, slog.New(slog.NewTextHandler(&log, nil)), "sweeping", time.Second, func(context.Context) error {
			calls++
			if calls < 3 {
				panic("no broom")
			}
			cancel()
			return nil
		})
		if calls != 3 || strings.Count(log.String(), "no broom") != 1 || !strings.Contains(log.String(), "chore_test.go") {
			t.Errorf("%d calls logged %q; want 3 calls, and the panic once with its stack", calls, log.String())
		}
	})
}
