package e2e

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// unrecordedEffect is a run of testdata/clients/unrecorded.js.
type unrecordedEffect struct {
	effect string
	// within is "step" or "fresh", if the effect is in one.
	within string
	// repeatable is "listed" or "true", or else the descriptor lists only some other host.
	repeatable string
	// answer is given to the question after the restart. If it is empty, there is to be no question.
	answer string
	// times is how often the outside sees the effect.
	times int
}

var unrecordedEffects = map[string]unrecordedEffect{
	"pg-retried":           {effect: "pg", answer: "retry", times: 2},
	"pg-failed":            {effect: "pg", answer: "fail", times: 1},
	"pg-listed":            {effect: "pg", repeatable: "listed", times: 2},
	"pg-repeatable":        {effect: "pg", repeatable: "true", times: 2},
	"pg-in-step":           {effect: "pg", within: "step", times: 1},
	"pg-in-fresh":          {effect: "pg", within: "fresh", times: 2},
	"spawn-retried":        {effect: "spawn", answer: "retry", times: 2},
	"spawn-listed":         {effect: "spawn", repeatable: "listed", times: 2},
	"spawn-in-step":        {effect: "spawn", within: "step", times: 1},
	"spawn-in-fresh":       {effect: "spawn", within: "fresh", times: 2},
	"spawn-that-is-quiet":  {effect: "quiet spawn"},
	"thread-retried":       {effect: "thread", answer: "retry", times: 2},
	"thread-in-step":       {effect: "thread", within: "step", times: 1},
	"thread-that-is-quiet": {effect: "quiet thread"},
	"download-retried":     {effect: "download", answer: "retry", times: 2},
	"download-listed":      {effect: "download", repeatable: "listed", times: 2},
	"download-in-step":     {effect: "download", within: "step", times: 1},
}

var effectResults = map[string]string{
	"pg": "inserted", "spawn": "exit 0", "quiet spawn": "exit 0", "thread": "exit 0", "quiet thread": "exit 0",
	"download": fmt.Sprint(largeBody, " bytes"),
}

// effectTargets are the servers that those effects reach.
type effectTargets struct {
	service     *outsideService
	databaseURL string
	database    *pgx.Conn
}

func newEffectTargets(t *testing.T) effectTargets {
	targets := effectTargets{service: newOutsideService(t), databaseURL: servers.Postgres(t)}
	var err error
	targets.database, err = pgx.Connect(t.Context(), targets.databaseURL)
	must(t, err)
	t.Cleanup(func() { _ = targets.database.PgConn().Conn().Close() })
	_, err = targets.database.Exec(t.Context(), "CREATE TABLE effects (label text)")
	must(t, err)
	return targets
}

// address returns the host and port that an effect reaches.
func (targets effectTargets) address(effect string) string {
	text := targets.service.URL
	if effect == "pg" {
		text = targets.databaseURL
	}
	parsed, _ := url.Parse(text)
	return parsed.Host
}

func (targets effectTargets) count(t *testing.T, label string) int {
	var rows int
	must(t, targets.database.QueryRow(t.Context(), "SELECT count(*) FROM effects WHERE label = $1", label).Scan(&rows))
	seen := targets.service.seen()
	return rows + seen["POST /echo/"+label] + seen["GET /large/"+label]
}

func startUnrecordedEffects(t *testing.T, c *client) (runs []restartedRun) {
	targets, slugs := newEffectTargets(t), map[string]string{}
	for kind, value := range map[string]string{
		"":       `["db.example.com"]`,
		"listed": fmt.Sprintf(`[%q, %q]`, targets.address("pg"), targets.address("spawn")),
		"true":   "true",
	} {
		p := clientPackage(t, "unrecorded", `"repeatable": `+value)
		c.ok("deploy", p.Dir)
		slugs[kind] = p.Slug
	}
	for label, e := range unrecordedEffects {
		id := startWith(c, slugs[e.repeatable], map[string]string{
			"effect": e.effect, "within": e.within, "label": label, "url": targets.service.URL, "database": targets.databaseURL,
		})
		runs = append(runs, restartedRun{
			name: label, id: id,
			before: func(t *testing.T, c *client) { e.checkNotice(t, noticesOf(c, id, "NOT_RECORDED"), targets) },
			after: func(t *testing.T, c *client) {
				if e.answer != "" {
					matches(t, c.awaitGate(id, "not-recorded").Prompt, regexp.QuoteMeta(targets.address(e.effect)))
					equal(t, "effects while the question is open", targets.count(t, label), 1)
					c.ok("respond", id, "not-recorded", "--value", e.answer)
				}
				if e.answer == "fail" {
					equal(t, "the error", c.await(id).Error.Code, "OUTCOME_UNKNOWN")
				} else {
					equal(t, "the output", decode[string](t, goOn(c, id)), effectResults[e.effect])
				}
				equal(t, "effects", targets.count(t, label), e.times)
			},
		})
	}
	return runs
}

func (e unrecordedEffect) checkNotice(t *testing.T, notices string, targets effectTargets) {
	// A repeatable effect needs no question, but its author is still told of it.
	if e.answer == "" && e.repeatable == "" {
		equal(t, "the notices", notices, "")
		return
	}
	above, _, _ := strings.Cut(clientSource(t, "unrecorded"), "; // "+e.effect+"\n")
	line := strings.Count(above, "\n") + 1
	matches(t, notices, fmt.Sprintf(`src/index\.ts:%d\b`, line), regexp.QuoteMeta(targets.address(e.effect)))
	equal(t, "the number of notices", strings.Count(notices, "\n"), 1)
}
