package main

import (
	"fmt"

	"github.com/trestle-run/trestle/internal/database"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/runner/claimbench"
)

const (
	claimers, claimRounds, claimsPerRound = 8, 5, 1500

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
	var shallow float64
	for _, depth := range []int{10_000, 100_000, 1_000_000} {
		ours, bare, err := b.claimRates(server, depth)
		if err != nil {
			return err
		}
		if shallow == 0 {
			shallow = ours
			continue
		}
		measure{fmt.Sprintf("PostgreSQL: claims, with %s runs queued", count(depth)), ours, "a second", "Bare `SKIP LOCKED`", bare}.atLeast(0.5)
		measure{"The same", ours, "a second", "With 10,000 queued", shallow}.atLeast(0.8)
	}
	return nil
}

// claimRates gives the medians of rounds in which the two take turns.
func (b *bench) claimRates(server *servers.PostgresServer, depth int) (ours, bare float64, err error) {
	url, err := server.CreateDatabase(fmt.Sprint("queue_", depth))
	if err != nil {
		return 0, 0, err
	}
	db, err := database.OpenPostgres(url, claimers)
	if err != nil {
		return 0, 0, err
	}
	defer db.Close()
	queue, err := claimbench.Fill(b.ctx, db, depth)
	if err != nil {
		return 0, 0, err
	}
	for _, statement := range []string{fmt.Sprintf(bareQueue, depth), "VACUUM ANALYZE", "CHECKPOINT"} {
		if _, err := db.Write(b.ctx, statement); err != nil {
			return 0, 0, err
		}
	}
	var rates [2][]float64
	for range claimRounds {
		for i, claim := range []func() error{
			func() error { return queue.Claim(b.ctx) },
			func() error { return db.Row(b.ctx, bareClaim)(new(int64)) },
		} {
			got, err := rate(claimers, upTo(claimsPerRound), claim)
			if err != nil {
				return 0, 0, err
			}
			rates[i] = append(rates[i], got)
		}
	}
	return percentile(rates[0], 50), percentile(rates[1], 50), nil
}
