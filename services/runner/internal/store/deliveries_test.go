package store_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func TestDeliveriesAreKeptWithinTheirCountBytesAndAge(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		keep := func(webhook string, size int, at time.Time) {
			must(0, f.KeepDelivery(ctx, &store.Delivery{
				OrgID: f.org, Summary: &runnerv1.Delivery{Id: rpc.NewID(), Webhook: webhook, CreateTime: timestamppb.New(at)}, Body: make([]byte, size),
			}))
		}
		want := func(when string, n int) {
			t.Helper()
			if got := must(database.Column[int](f.DB().Row(ctx, `SELECT count(*) FROM runner_deliveries`))); got != n {
				t.Errorf("%s, %d are kept, want %d", when, got, n)
			}
		}
		// Rows that only claim their sizes, as real ones would take seconds to write.
		must(0, f.DB().Write(ctx, `WITH RECURSIVE n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 1999)
			INSERT INTO runner_deliveries SELECT '00' || i, $1, 'busy', 1, 1048576, '', '', '', '' FROM n`, f.org))
		keep("quiet", 0, epoch)
		keep("busy", 10, epoch)
		want("past the count", 1+1000)
		keep("busy", 1<<19, epoch.Add(time.Hour))
		want("past the bytes", 1+2+63)
		must(0, f.ExpireDeliveries(ctx, epoch.Add(time.Minute)))
		want("past the age", 1)
		must(0, f.ForgetDeliveries(ctx, f.org, "busy"))
		want("with the endpoint gone", 0)
	})
}
