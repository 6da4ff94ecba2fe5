package main

import (
	"fmt"
	"syscall"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/runner/claimbench"
)

const (
	claimers, claimRounds, claimsPerRound = 8, 15, 600

	bareQueue = `CREATE TABLE bare (id BIGINT PRIMARY KEY, status INTEGER NOT NULL, lease_until TIMESTAMPTZ);
		INSERT INTO bare SELECT n, 1 FROM generate_series(1, %d) n;
		CREATE INDEX ON bare (id) WHERE status = 1`
	bareClaim = `UPDATE bare SET status = 2, lease_until = now() + interval '10 s'
		WHERE id = (SELECT id FROM bare WHERE status = 1 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id`
)

func claims(b *bench) error {
	server, err := servers.StartPostgres(b.path("postgres"))
	if err != nil {
		return err
	}
	defer server.Kill()
	if err := durable(server); err != nil {
		return err
	}
	depths := []int{10_000, 100_000, 1_000_000}
	var loops []func() error // Ours and the bare one, for each depth.
	for _, depth := range depths {
		url, err := server.CreateDatabase(fmt.Sprint("queue_", depth))
		if err != nil {
			return err
		}
		db, err := database.OpenPostgres(url, claimers)
		if err != nil {
			return err
		}
		defer db.Close()
		queue, err := b.fillQueues(db, depth)
		if err != nil {
			return err
		}
		loops = append(loops, func() error { return queue.Claim(b.ctx) }, func() error { return db.Row(b.ctx, bareClaim)(new(int64)) })
	}
	syscall.Sync()
	// All take turns, as a machine's speed drifts.
	rates := make([][]float64, len(loops))
	for range claimRounds {
		for i, claim := range loops {
			got, err := rate(claimers, upTo(claimsPerRound), claim)
			if err != nil {
				return err
			}
			rates[i] = append(rates[i], got)
		}
	}
	for i := 1; i < len(depths); i++ {
		ours := percentile(rates[2*i], 50)
		measure{fmt.Sprintf("PostgreSQL: claims, with %s runs queued", count(depths[i])), ours, "a second", "Bare `SKIP LOCKED`", percentile(rates[2*i+1], 50)}.atLeast(0.5)
		measure{"The same", ours, "a second", "With 10,000 queued", percentile(rates[0], 50)}.atLeast(0.8)
	}
	return nil
}

func (b *bench) fillQueues(db *database.DB, depth int) (*claimbench.Queue, error) {
	queue, err := claimbench.Fill(b.ctx, db, depth)
	for _, statement := range []string{fmt.Sprintf(bareQueue, depth), "VACUUM ANALYZE", "CHECKPOINT"} {
		if err == nil {
			_, err = db.Write(b.ctx, statement)
		}
	}
	return queue, err
}
