package store

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// What is kept of one endpoint's deliveries. Small ones are only counted, since
// all of those together are within the bytes too.
const (
	keptDeliveries    = 1000
	keptDeliveryBytes = 64 << 20
	smallDelivery     = keptDeliveryBytes / keptDeliveries
)

// Delivery is a genuine request to a webhook endpoint.
type Delivery struct {
	OrgID string
	// Identity is the same whenever its sender, or a member, repeats it.
	Identity string
	Summary  *runnerv1.Delivery
	Request  *runnerv1.DeliveredRequest
	Body     []byte
}

// KeepDelivery stores one, and deletes those of its endpoint that it pushes out.
func (s *Store) KeepDelivery(ctx context.Context, d *Delivery) error {
	summary, err := proto.Marshal(d.Summary)
	if err != nil {
		return err
	}
	request, err := proto.Marshal(d.Request)
	if err != nil {
		return err
	}
	size, body := len(summary)+len(request)+len(d.Body), d.Body
	if body == nil {
		body = []byte{}
	}
	const ofEndpoint = ` FROM runner_deliveries WHERE org_id = $1 AND webhook = $2`
	firstTooOld, args := `SELECT id`+ofEndpoint+` ORDER BY id DESC LIMIT 1 OFFSET $3`, []any{d.OrgID, d.Summary.GetWebhook(), keptDeliveries}
	if size > smallDelivery {
		firstTooOld = `SELECT max(id) FROM (SELECT id, count(*) OVER newer AS place, sum(size) OVER newer AS bytes` + ofEndpoint + `
			WINDOW newer AS (ORDER BY id DESC)) kept WHERE place > $3 OR bytes > $4`
		args = append(args, keptDeliveryBytes)
	}
	return s.db.Tx(ctx, func(tx database.Querier) error {
		err := tx.Exec(ctx, `INSERT INTO runner_deliveries (id, org_id, webhook, received_at, size, identity, summary, request, body) VALUES (`+marks(1, 9)+`)`,
			d.Summary.GetId(), d.OrgID, d.Summary.GetWebhook(), d.Summary.GetCreateTime().AsTime().UnixMicro(), size, []byte(d.Identity),
			summary, append([]byte{}, request...), body)
		if err != nil {
			return err
		}
		return tx.Exec(ctx, `DELETE FROM runner_deliveries WHERE id IN (SELECT id`+ofEndpoint+` AND id <= (`+firstTooOld+`)`+s.db.SkipLocked()+`)`, args...)
	})
}

// Deliveries lists a page of an endpoint's, newest first, and gives the next page's token.
func (s *Store) Deliveries(ctx context.Context, org, webhook, pageToken string, pageSize uint32) ([]*runnerv1.Delivery, string, error) {
	limit := database.PageLimit(pageSize)
	page := largePage[*runnerv1.Delivery]{
		org: org, rows: limit - 1, id: (*runnerv1.Delivery).GetId,
		size: func(d *runnerv1.Delivery) int { return proto.Size(d) },
		scan: func(scan database.Scan) (*runnerv1.Delivery, error) {
			raw, err := database.Column[[]byte](scan)
			if err != nil {
				return nil, err
			}
			d := new(runnerv1.Delivery)
			return d, proto.Unmarshal(raw, d)
		},
	}
	return page.read(ctx, s.db.Querier, `SELECT summary FROM runner_deliveries WHERE org_id = $1 AND webhook = $2 AND id < $3 ORDER BY id DESC LIMIT $4`,
		org, webhook, database.IDsBefore(pageToken), limit)
}

// Delivery reads a whole one. If it is large, it first waits for room in the call being served.
func (s *Store) Delivery(ctx context.Context, org, id string) (*Delivery, error) {
	const from = ` FROM runner_deliveries WHERE org_id = $1 AND id = $2`
	missing := fault.New(fault.NotFound, "there is no delivery %s", id).WithHint("`trestle webhooks deliveries NAME` lists those that are still kept")
	size, err := database.Column[int64](s.db.Row(ctx, `SELECT size`+from, org, id))
	if err != nil {
		return nil, database.OrMissing(err, missing)
	}
	if err := rpc.ReserveAnswer(ctx, org, size); err != nil {
		return nil, err
	}
	d := &Delivery{OrgID: org, Summary: new(runnerv1.Delivery), Request: new(runnerv1.DeliveredRequest)}
	var summary, request []byte
	if err := s.db.Row(ctx, `SELECT identity, summary, request, body`+from, org, id)(&d.Identity, &summary, &request, &d.Body); err != nil {
		return nil, database.OrMissing(err, missing)
	}
	if err := proto.Unmarshal(summary, d.Summary); err != nil {
		return nil, err
	}
	return d, proto.Unmarshal(request, d.Request)
}

// ForgetDeliveries deletes an endpoint's.
func (s *Store) ForgetDeliveries(ctx context.Context, org, webhook string) error {
	return s.db.Write(ctx, `DELETE FROM runner_deliveries WHERE org_id = $1 AND webhook = $2`, org, webhook)
}

// ExpireDeliveries deletes those that came before cutoff.
func (s *Store) ExpireDeliveries(ctx context.Context, cutoff time.Time) error {
	const batch = 100
	for {
		n, err := s.db.WriteCount(ctx, `DELETE FROM runner_deliveries WHERE id IN (
			SELECT id FROM runner_deliveries WHERE received_at < $1 LIMIT $2`+s.db.SkipLocked()+`)`, cutoff.UnixMicro(), batch)
		if err != nil || n < batch {
			return err
		}
	}
}
