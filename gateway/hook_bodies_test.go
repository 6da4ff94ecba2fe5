package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func allFree(pool *rpc.BytePool, share, total int64) bool {
	for i := range total / share {
		if !pool.Reservation(string('a' + rune(i))).TryAdd(share) {
			return false
		}
	}
	return true
}

// Each case posts its bodies at once, and ends none until all have come as far as they can.
func TestBodiesOfUnknownLengthCountAsTheyArrive(t *testing.T) {
	for name, c := range map[string]struct{ protocol, posts, size, held, taken int }{
		"ordinary ones over HTTP/2 all fit":      {2, 50, 100_000, 50, 50},
		"ordinary ones over HTTP/1 all fit":      {1, 50, 100_000, 50, 50},
		"large ones over HTTP/2 are bounded":     {2, 4, 17 << 20, 1, 1},
		"large ones over HTTP/1 take their turn": {1, 4, 17 << 20, 1, 4},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				bodies, sent := newHookBodies(), make([]byte, c.size)
				held, results, finish := make(chan int, c.posts), make(chan error), make(chan struct{})
				for range c.posts {
					r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/hooks/a", io.MultiReader(bytes.NewReader(sent)))
					r.ProtoMajor = c.protocol
					go func() {
						results <- bodies.with(httptest.NewRecorder(), r, "a", func(body []byte) error {
							held <- len(body)
							<-finish
							return nil
						})
					}()
				}
				synctest.Wait()
				if len(held) != c.held {
					t.Errorf("%d bodies are held at once, want %d", len(held), c.held)
				}
				close(finish)
				taken := 0
				for range c.posts {
					if err := <-results; errors.Is(err, errHooksBusy) {
						continue
					} else if err != nil {
						t.Fatal(err)
					}
					taken++
					if size := <-held; size != c.size {
						t.Errorf("a body has %d bytes, want %d", size, c.size)
					}
				}
				if taken != c.taken {
					t.Errorf("%d bodies were taken, want %d", taken, c.taken)
				}
				if !allFree(bodies.growing, endpointGrowingBytes, totalGrowingBytes) || !allFree(bodies.whole, endpointHookBytes, totalHookBytes) {
					t.Error("some room was not given back")
				}
			})
		})
	}
}
