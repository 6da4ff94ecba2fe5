package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const maxGates = 10_000

// Gate is a question, and what became of it. It changes only under its run's
// lock, together with the event that says so.
type Gate struct {
	*runnerv1.Gate
	// Entry names it in every attempt of its run.
	Entry               string
	Attempt             uint32
	ExpiresAt, ClosedAt int64
	// Answer is empty if it timed out.
	Answer     string
	AnsweredBy Answerer
	// Starters are the IDs that may not answer, if it excludes the run's starter.
	Starters []string
}

// Answerer is the key or the person that answered, as they were then.
type Answerer struct{ ID, Name, Email string }

func (a Answerer) String() string {
	if a.Name != "" && a.Email != "" && a.Name != a.Email {
		return a.Name + " (" + a.Email + ")"
	}
	return cmp.Or(a.Email, a.Name, a.ID)
}

// Dropped reports whether r has started again and come to a wait without asking g.
func (g *Gate) Dropped(r *run.Run) bool { return g.Attempt != r.Attempt && r.Status >= run.Sleeping }

// Expired reports whether the time for an answer is up.
func (g *Gate) Expired(now time.Time) bool { return g.ExpiresAt != 0 && g.ExpiresAt <= now.UnixMicro() }

// requested is the event of g's opening. A chat page has only events to go by, so for a client it has the form too.
func (g *Gate) requested() *runnerv1.Event {
	asked := &runnerv1.HumanInputRequested{RequestId: g.GetId(), Key: g.GetKey(), Prompt: g.GetPrompt()}
	e := &runnerv1.Event{ForClient: question.ForClient(g.Gate), Kind: &runnerv1.Event_HumanInputRequested{HumanInputRequested: asked}}
	if e.GetForClient() {
		e.AgentId, asked.ToolCallId, asked.InputJson = g.GetAgentId(), g.GetToolCallId(), g.GetInputJson()
	}
	return e
}

// resolved is the event of g's end.
func (g *Gate) resolved(by Answerer) *runnerv1.Event {
	ended := &runnerv1.HumanInputResolved{RequestId: g.GetId(), Key: g.GetKey(), AnsweredBy: by.ID, AnsweredByName: by.Name, AnsweredByEmail: by.Email}
	e := &runnerv1.Event{ForClient: question.ForClient(g.Gate), Kind: &runnerv1.Event_HumanInputResolved{HumanInputResolved: ended}}
	if e.GetForClient() {
		ended.AnswerJson = g.Answer
	}
	return e
}

// GateTopic is published when one of a run's gates has closed.
func GateTopic(runID string) string { return "gate:" + runID }

const gateState = `g.entry, g.attempt, g.expires_at, g.closed_at, g.answer, g.answered_by, g.answered_by_name, g.answered_by_email, g.starters
	FROM runner_gates g `

const selectGate = `SELECT g.question, ` + gateState

// selectGateState is selectGate without the question, which may be large.
const selectGateState = `SELECT NULL, ` + gateState

func scanGate(scan database.Scan) (*Gate, error) {
	g := &Gate{Gate: &runnerv1.Gate{}}
	var question []byte
	var starters string
	by := &g.AnsweredBy
	if err := scan(&question, &g.Entry, &g.Attempt, &g.ExpiresAt, &g.ClosedAt, &g.Answer, &by.ID, &by.Name, &by.Email, &starters); err != nil {
		return nil, err
	}
	g.Starters = strings.Fields(starters)
	return g, proto.Unmarshal(question, g.Gate)
}

// Gate reads the gate of a run's entry without its question, or returns nil.
func (s *Store) Gate(ctx context.Context, runID, entry string) (*Gate, error) {
	g, err := scanGate(s.db.Row(ctx, selectGateState+`WHERE run_id = $1 AND entry = $2`, runID, entry))
	return g, database.OrMissing(err, nil)
}

// AnsweredGates lists a run's gates that have an answer, and whose entries begin with prefix.
// It leaves out their questions.
func (s *Store) AnsweredGates(ctx context.Context, runID, prefix string) ([]*Gate, error) {
	return database.List(ctx, s.db.Querier, scanGate,
		selectGateState+`WHERE run_id = $1 AND answer <> '' AND substr(entry, 1, length(CAST($2 AS TEXT))) = $2`, runID, prefix)
}

// AskGate opens the gate of an entry if need be, notes that this attempt asks it,
// and closes it if its time is up.
func (s *Store) AskGate(ctx context.Context, org string, attempt uint32, entry string, question *runnerv1.Gate, now time.Time) (g *Gate, err error) {
	err = s.changeRun(ctx, org, question.GetRunId(), func(c *change, r *run.Run) error {
		g, err = c.askGate(ctx, r, attempt, entry, question, now)
		return err
	})
	return g, err
}

func (c *change) askGate(ctx context.Context, r *run.Run, attempt uint32, entry string, question *runnerv1.Gate, now time.Time) (*Gate, error) {
	if err := r.Fence(attempt); err != nil {
		return nil, err
	}
	g, err := scanGate(c.Row(ctx, selectGate+`WHERE run_id = $1 AND entry = $2`, r.ID, entry))
	switch {
	case errors.Is(err, sql.ErrNoRows):
		g = &Gate{Gate: question}
		return g, c.openGate(ctx, r, entry, g, now)
	case err != nil, g.ClosedAt != 0:
		return g, err
	case g.Expired(now):
		return g, c.closeGate(ctx, r, g, Answerer{}, now)
	}
	return g, c.Exec(ctx, `UPDATE runner_gates SET attempt = $1 WHERE id = $2`, attempt, g.GetId())
}

func (c *change) openGate(ctx context.Context, r *run.Run, entry string, g *Gate, now time.Time) error {
	earlier, err := database.Column[int](c.Row(ctx, `SELECT count(*) FROM runner_gates WHERE run_id = $1`, r.ID))
	if err != nil {
		return err
	}
	if earlier >= maxGates {
		return fault.New(fault.LimitExceeded, "the run has asked %d questions, which is the limit", maxGates)
	}
	if g.Workflow = r.Slug; g.GetKey() == "" {
		g.Key = fmt.Sprint("input-", earlier+1)
	}
	if g.GetExpireTime() != nil {
		g.ExpiresAt = g.GetExpireTime().AsTime().UnixMicro()
	}
	if g.GetExcludeStarter() {
		if g.Starters, err = starters(ctx, c.Querier, r); err != nil {
			return err
		}
	}
	question, err := proto.Marshal(g.Gate)
	if err != nil {
		return err
	}
	r.Record(g.requested(), now)
	err = c.Exec(ctx, `INSERT INTO runner_gates (id, org_id, run_id, entry, name, question, attempt, expires_at, starters, closed_at, answer, answered_by)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 0, '', '')`,
		g.GetId(), r.OrgID, r.ID, entry, g.GetKey(), question, r.Attempt, g.ExpiresAt, strings.Join(g.Starters, " "))
	if err != nil {
		return err
	}
	return c.announceGate(ctx, r, entry, g, now)
}

func (c *change) closeGate(ctx context.Context, r *run.Run, g *Gate, by Answerer, now time.Time) error {
	g.ClosedAt, c.topics = now.UnixMicro(), append(c.topics, GateTopic(r.ID))
	r.Record(g.resolved(by), now)
	if r.Status == run.AwaitingInput { // An answer does not cut a retry's backoff short.
		r.Wake(now)
	}
	err := c.Exec(ctx, `UPDATE runner_gates SET closed_at = $1, answer = $2, answered_by = $3, answered_by_name = $4, answered_by_email = $5 WHERE id = $6`,
		g.ClosedAt, g.Answer, by.ID, by.Name, by.Email, g.GetId())
	if err != nil {
		return err
	}
	return c.updateMessages(ctx, r, g.GetId())
}

// takesAnswer holds for a gate g of a run r at the time $3. While a run starts
// again, its gates stay; once it waits, those that it did not ask again are void.
// A worker's word that it awaits input (9) can overtake its question, so that counts only once it has asked one.
const takesAnswer = `g.closed_at = 0 AND (g.expires_at = 0 OR g.expires_at > $3) AND r.ended_at = 0 AND r.status <> 4
	AND (g.attempt = r.attempt OR r.status < 8
		OR r.status = 9 AND NOT EXISTS (SELECT 1 FROM runner_gates asked WHERE asked.run_id = r.id AND asked.attempt = r.attempt))`

const gatesWithRuns = selectGate + `JOIN runner_runs r ON r.id = g.run_id WHERE g.org_id = $1 AND `

const pageGates = 1000

// OpenGates lists a page of an org's, or of those of a run and the runs below it,
// oldest first. If there are more, next is what to give as after.
func (s *Store) OpenGates(ctx context.Context, org, runID, after string, now time.Time) (gates []*runnerv1.Gate, next string, err error) {
	return s.openGates(ctx, org, runID, after, now, 0)
}

func (s *Store) openGates(ctx context.Context, org, runID, after string, now time.Time, besides int64) ([]*runnerv1.Gate, string, error) {
	page := largePage[*runnerv1.Gate]{
		org: org, rows: pageGates, besides: besides, id: (*runnerv1.Gate).GetId,
		size: func(g *runnerv1.Gate) int { return proto.Size(g) },
		scan: func(scan database.Scan) (*runnerv1.Gate, error) {
			g, err := scanGate(scan)
			if err != nil {
				return nil, err
			}
			return g.Gate, nil
		},
	}
	return page.read(ctx, s.db.Querier,
		gatesWithRuns+`(r.id = $2 OR r.parent_id = $2 OR r.root_id = $2 OR $2 = '') AND g.id > $4 AND `+takesAnswer+` ORDER BY g.id LIMIT $5`,
		org, runID, now.UnixMicro(), after, pageGates+1)
}

// AnswerGate closes a run's oldest open gate that has the key or the ID, with
// the answer that check makes of it.
func (s *Store) AnswerGate(ctx context.Context, org, runID, key string, by Answerer, now time.Time, check func(*Gate) (string, error)) error {
	return s.changeRun(ctx, org, runID, func(c *change, r *run.Run) error {
		g, err := scanGate(c.Row(ctx, gatesWithRuns+`g.run_id = $2 AND (g.name = $4 OR g.id = $4) AND `+takesAnswer+` ORDER BY g.id LIMIT 1`,
			org, runID, now.UnixMicro(), key))
		if errors.Is(err, sql.ErrNoRows) {
			return c.whyNoGate(ctx, runID, key)
		} else if err != nil {
			return err
		}
		if g.Answer, err = check(g); err != nil {
			return err
		}
		return c.closeGate(ctx, r, g, by, now)
	})
}

// AnswerAll closes each open gate of a run that has the key and that wants the answer, and counts them.
func (s *Store) AnswerAll(ctx context.Context, org, runID, key string, by Answerer, answer string, now time.Time, wants func(*Gate) bool) (count uint32, err error) {
	// A run may have thousands of large questions, so only their names are kept.
	wanted := func(scan database.Scan) (*Gate, error) {
		g, err := scanGate(scan)
		if err != nil || !wants(g) {
			return nil, err
		}
		return &Gate{Gate: &runnerv1.Gate{Id: g.GetId(), Key: g.GetKey()}}, nil
	}
	err = s.changeRun(ctx, org, runID, func(c *change, r *run.Run) error {
		gates, err := database.List(ctx, c.Querier, wanted, gatesWithRuns+`g.run_id = $2 AND g.name = $4 AND `+takesAnswer, org, runID, now.UnixMicro(), key)
		count = 0
		for _, g := range gates {
			if err == nil && g != nil {
				g.Answer, count = answer, count+1
				err = c.closeGate(ctx, r, g, by, now)
			}
		}
		return err
	})
	return count, err
}

func (c *change) whyNoGate(ctx context.Context, runID, key string) error {
	hint := fmt.Sprintf("`trestle inputs %s` lists the open ones", runID)
	g, err := scanGate(c.Row(ctx, selectGate+`WHERE run_id = $1 AND (name = $2 OR id = $2) ORDER BY id DESC LIMIT 1`, runID, key))
	switch {
	case err != nil:
		return database.OrMissing(err, fault.New(fault.NotFound, "run %s has no question %q", runID, key).WithHint("%s", hint))
	case g.Answer != "":
		return fault.New(fault.Conflict, "the question %q has been answered already, by %s", g.GetKey(), g.AnsweredBy).WithHint("%s", hint)
	}
	return fault.New(fault.Conflict, "the question %q has timed out, or its run no longer asks it", g.GetKey()).WithHint("%s", hint)
}

// GateByID reads one of a run's gates, open or not.
func (s *Store) GateByID(ctx context.Context, org, runID, gateID string) (*Gate, error) {
	g, err := scanGate(s.db.Row(ctx, selectGate+`WHERE org_id = $1 AND run_id = $2 AND id = $3`, org, runID, gateID))
	return g, database.OrMissing(err, fault.New(fault.NotFound, "run %s has no question %s", runID, gateID).
		WithHint("its human_input_requested events give the IDs of its questions"))
}
