package gateway

import (
	"context"
	"net/http"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const requestWaitTime = time.Minute

// pools bound the large messages of one kind of client. Workers have their own,
// so that callers cannot hold up the runs that are under way.
type pools struct {
	requests, answers *rpc.BytePool
	// busy refuses a request for which there is no room, and slow ends one that stalls.
	busy, slow *fault.Error
	// holder names whose share a token's messages count against.
	holder func(ctx context.Context, token string) (string, *fault.Error)
}

// newPools refuses workers with UNAVAILABLE, on which they repeat a call.
func newPools(d *door) (callers, workers *pools) {
	build := func(busyCode string, holder func(context.Context, string) (string, *fault.Error)) *pools {
		return &pools{
			requests: rpc.NewMessagePool(), answers: rpc.NewMessagePool(), holder: holder,
			busy: rpc.NoRoom(busyCode),
			slow: fault.New(fault.Unavailable, "the request arrived too slowly").WithHint("send it again, at %d KiB a second or more", rpc.SlowestRate>>10),
		}
	}
	byToken := func(ctx context.Context, token string) (string, *fault.Error) { return token, d.vet(ctx, token) }
	return build(fault.RateLimit, d.org), build(fault.Unavailable, byToken)
}

// callRoom is the room that one call holds. A nil one is that of a call which needs none.
type callRoom struct {
	pools           *pools
	token           string
	control         *http.ResponseController
	request, answer *rpc.Reservation
}

type callRoomKey struct{}

func roomOf(ctx context.Context) *callRoom {
	room, _ := ctx.Value(callRoomKey{}).(*callRoom)
	return room
}

// withRoom lets next read a large request only once there is room for it.
func (p proxy) withRoom(next http.Handler) http.Handler {
	// A question has a small limit of its own, and its call waits for a person.
	if p.Path == runnerv1.GateService_Ask_FullMethodName {
		return next
	}
	limit, largeAnswer := p.readLimit(), rpc.HasLargeAnswer(p.Path)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size := measure(r, limit)
		if size > int64(limit) {
			refuse(w, r, errTooLarge(limit))
			return
		}
		if size <= rpc.LargeBytes && !largeAnswer {
			next.ServeHTTP(w, r)
			return
		}
		room := &callRoom{pools: p.pools, token: tokenOf(r), control: http.NewResponseController(w)}
		defer room.releaseRequest()
		defer room.releaseAnswer()
		if size > rpc.LargeBytes {
			if refusal := room.reserveRequest(r, size); refusal != nil {
				refuse(w, r, refusal)
				return
			}
			r.Body = &pacedBody{ReadCloser: r.Body, control: room.control, pace: newPace(), slow: p.pools.slow}
		}
		next.ServeHTTP(&pacedResponse{ResponseWriter: w, room: room}, r.WithContext(context.WithValue(r.Context(), callRoomKey{}, room)))
	})
}

func (c *callRoom) reserveRequest(r *http.Request, size int64) *fault.Error {
	holder, refusal := c.pools.holder(r.Context(), c.token)
	if refusal != nil {
		return refusal
	}
	c.request = c.pools.requests.Reservation(holder)
	if !reserve(r, c.request, size, requestWaitTime) {
		return c.pools.busy
	}
	return nil
}

// reserve waits its turn only over HTTP/1, since many senders never try again.
// Over HTTP/2 an unread body would stall every other request on its connection.
func reserve(r *http.Request, room *rpc.Reservation, size int64, timeout time.Duration) bool {
	if r.ProtoMajor > 1 {
		return room.TryAdd(size)
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	return room.Add(ctx, size)
}

// reserveAnswer waits for as long as the client does, since the call has already
// had its effect. The answers ahead of it must keep pace, so its turn comes.
func (c *callRoom) reserveAnswer(ctx context.Context, size int64) error {
	if c == nil || size <= rpc.LargeBytes {
		return nil
	}
	holder, _ := c.pools.holder(ctx, c.token) // The service has accepted the token.
	c.answer.Release()
	c.answer = c.pools.answers.Reservation(holder)
	if !c.answer.Add(ctx, size) {
		return ctx.Err()
	}
	return nil
}

func (c *callRoom) holdsRequest() bool { return c != nil && c.request != nil }

func (c *callRoom) releaseRequest() {
	if c != nil {
		c.request.Release()
		c.request = nil
	}
}

func (c *callRoom) releaseAnswer() {
	if c != nil && c.answer != nil {
		c.answer.Release()
		c.answer = nil
		if c.control != nil {
			_ = c.control.SetWriteDeadline(time.Time{}) // A stream may now be quiet for long.
		}
	}
}
