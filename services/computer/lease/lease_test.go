package lease_test

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/computer/lease"
)

func TestMemory(t *testing.T) { testStore(t, &lease.Memory{}) }

func TestRedis(t *testing.T) {
	server := servers.For(t, servers.StartRedis)
	store := lease.Redis{Client: server.Client(t)}
	testStore(t, store)

	t.Run("renewing brings back a flushed lease", func(t *testing.T) {
		hold(t, store, "a", time.Hour, true)
		must(t, server.Flush())
		wantHolder(t, store, "")
		hold(t, store, "a", time.Hour, true)
		wantHolder(t, store, "a")
	})
	t.Run("an outage is not an answer", func(t *testing.T) {
		hold(t, store, "a", time.Hour, true)
		server.Kill()
		held, holdErr := store.Hold(t.Context(), t.Name(), "b", time.Hour)
		_, holderErr := store.Holder(t.Context(), t.Name())
		for _, err := range []error{holdErr, holderErr, store.Release(t.Context(), t.Name(), "a")} {
			if held || !fault.Is(err, fault.Unavailable) {
				t.Errorf("held = %v, error = %v", held, err)
			}
		}
		must(t, server.Start())
		must(t, rpc.Retry(t.Context(), func() error {
			_, err := store.Hold(t.Context(), t.Name(), "a", time.Hour)
			return err
		}))
		wantHolder(t, store, "a")
	})
}

// Each test leases its own name.
func testStore(t *testing.T, store lease.Store) {
	t.Run("only the holder renews and releases", func(t *testing.T) {
		wantHolder(t, store, "")
		must(t, store.Release(t.Context(), t.Name(), "a"))
		hold(t, store, "a", time.Hour, true)
		hold(t, store, "a", time.Hour, true)
		hold(t, store, "b", time.Hour, false)
		must(t, store.Release(t.Context(), t.Name(), "b"))
		wantHolder(t, store, "a")
		must(t, store.Release(t.Context(), t.Name(), "a"))
		hold(t, store, "b", time.Hour, true)
	})
	t.Run("holders are listed by prefix", func(t *testing.T) {
		for _, key := range []string{"org/1", "org/2", "org/3", "organ/4"} {
			_, err := store.Hold(t.Context(), key, "of "+key, time.Hour)
			must(t, err)
		}
		must(t, store.Release(t.Context(), "org/2", "of org/2"))
		for prefix, want := range map[string][]string{"org/": {"of org/1", "of org/3"}, "none/": nil} {
			got, err := store.Holders(t.Context(), prefix)
			if slices.Sort(got); err != nil || !slices.Equal(got, want) {
				t.Errorf("Holders(%s) = %q, %v", prefix, got, err)
			}
		}
	})
	t.Run("a lease expires", func(t *testing.T) {
		for _, life := range []time.Duration{0, 20 * time.Millisecond} {
			hold(t, store, "a", life, true)
			expire(t, store, t.Name())
		}
		hold(t, store, "b", time.Hour, true)
		hold(t, store, "a", time.Hour, false)
	})
	t.Run("renewing replaces the expiry", func(t *testing.T) {
		hold(t, store, "a", 50*time.Millisecond, true)
		hold(t, store, "a", time.Hour, true)
		_, err := store.Hold(t.Context(), "clock", "a", 100*time.Millisecond)
		must(t, err)
		expire(t, store, "clock")
		wantHolder(t, store, "a")
	})
	t.Run("a race has one winner", func(t *testing.T) {
		var winners atomic.Int32
		var racers sync.WaitGroup
		for i := range 20 {
			racers.Go(func() {
				if held, err := store.Hold(t.Context(), t.Name(), strconv.Itoa(i), time.Hour); err != nil {
					t.Error(err)
				} else if held {
					winners.Add(1)
				}
			})
		}
		if racers.Wait(); winners.Load() != 1 {
			t.Errorf("%d winners", winners.Load())
		}
	})
}

func hold(t *testing.T, store lease.Store, holder string, life time.Duration, want bool) {
	t.Helper()
	if got, err := store.Hold(t.Context(), t.Name(), holder, life); got != want || err != nil {
		t.Fatalf("Hold(%s) = %v, %v; want %v", holder, got, err, want)
	}
}

func wantHolder(t *testing.T, store lease.Store, want string) {
	t.Helper()
	if got, err := store.Holder(t.Context(), t.Name()); got != want || err != nil {
		t.Fatalf("Holder() = %q, %v; want %q", got, err, want)
	}
}

func expire(t *testing.T, store lease.Store, key string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		holder, err := store.Holder(t.Context(), key)
		if must(t, err); holder == "" {
			return
		}
	}
	t.Fatal("the lease does not expire")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
