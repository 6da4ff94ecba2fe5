// Package store keeps the runner's rows.
//
// A run changes only under its row's lock, together with its new events, and
// waiters are woken only after the commit. Every query that a caller can cause
// names the caller's org.
package store

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/bus"
)

// Store is the runner's tables in one database.
type Store struct {
	// Log hears of the rows that periodic jobs put off.
	Log *slog.Logger
	// Debugged gives no deadline to the runs that are first claimed here, unless they are children.
	Debugged bool

	db       *database.DB
	bus      bus.Bus
	versions *lru.Cache[versionKey, *Version]
	// turns holds, by placement, the workflow whose run was claimed last.
	turns  *lru.Cache[string, string]
	ended  metric.Int64Counter
	putOff putOff
}

// New returns the store in a migrated database.
func New(db *database.DB, wakes bus.Bus) (*Store, error) {
	versions, _ := lru.New[versionKey, *Version](2000) // These fail only for a size below 1.
	turns, _ := lru.New[string, string](10_000)
	ended, err := otel.Meter("trestle/runner").Int64Counter("trestle.runs.ended",
		metric.WithUnit("{run}"), metric.WithDescription("Runs that have ended, by status."))
	return &Store{Log: slog.Default(), db: db, bus: wakes, versions: versions, turns: turns, ended: ended}, err
}

// EventsTopic is published when a run has new events.
func EventsTopic(runID string) string { return "events:" + runID }

// StatusTopic is published when a run's status has changed.
func StatusTopic(runID string) string { return "status:" + runID }

// QueueTopic is published when a run has been queued for a pool.
func QueueTopic(pool string) string { return fmt.Sprintf("queue:%q", pool) }

// marks returns n placeholders, the first of which is $from.
func marks(from, n int) string {
	all := make([]string, n)
	for i := range all {
		all[i] = "$" + strconv.Itoa(from+i)
	}
	return strings.Join(all, ", ")
}
