package store

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/fork"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Outline reads a run's journal, less its sealed parts. It holds one record in memory at a time.
func (s *Store) Outline(ctx context.Context, r *run.Run) (*fork.Recording, error) {
	outline := new(fork.Recording)
	for after := int64(0); ; {
		page, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (none struct{}, err error) {
			record := new(runnerv1.JournalRecord)
			if err = scan(&record.Position, &record.Key, &record.Format, &record.Body); err == nil {
				outline.Add(record)
				after = record.GetPosition()
			}
			return none, err
		}, `SELECT position, entry_key, format, body FROM runner_journal WHERE run_id = $1 AND position > $2 ORDER BY position LIMIT $3`, r.ID, after, pageRecords)
		if err != nil || len(page) < pageRecords {
			return outline, err
		}
	}
}

// CreateFork is Create with what a plan takes of source's recording. r must have had Fork.
func (s *Store) CreateFork(ctx context.Context, r, source *run.Run, plan *fork.Plan, p Payloads) error {
	return s.change(ctx, func(c *change) error {
		pin, err := c.holdRecording(ctx, source)
		if err != nil {
			return err
		}
		if !plan.GetOtherEnvironment() {
			if r.Pin, err = c.forkedPin(ctx, r, source, pin); err != nil {
				return err
			}
		}
		if err := c.insert(ctx, r, p); err != nil {
			return err
		}
		if err := c.forkJournal(ctx, r, source, plan); err != nil || plan.GetOtherEnvironment() {
			return err
		}
		if err := c.forkTranscripts(ctx, r, source, plan.Replies); err != nil {
			return err
		}
		_, err = c.copyCheckpoints(ctx, r, source)
		return err
	})
}

// forkedPin returns the pin of a fork that has its source's files.
func (c *change) forkedPin(ctx context.Context, r, source *run.Run, pin run.Pin) (run.Pin, error) {
	v, err := c.runVersion(ctx, r)
	if err != nil {
		return pin, err
	}
	if v.Declarative { // It starts from its last save, which is from after the point.
		pin.Saved = pin.Start
	}
	if r.Discards {
		return pin, nil
	}
	return pin, c.checkForkMaySave(ctx, source)
}

// CheckForkMaySave fails as CreateFork would for a fork that has source's files, and saves them.
func (s *Store) CheckForkMaySave(ctx context.Context, source *run.Run) error {
	return s.change(ctx, func(c *change) error { return c.checkForkMaySave(ctx, source) })
}

func (c *change) checkForkMaySave(ctx context.Context, source *run.Run) error {
	rewound, err := c.rewoundSince(ctx, source)
	if rewound {
		err = fault.New(fault.Conflict, "the workspace has been reset or rolled back since run %s began, and this fork's save would bring its files back", source.ID).
			WithHint("leave out --save-workspace")
	}
	return err
}

// forkJournal copies the records that a plan takes, and ends them with its border. What
// belongs to one run alone, such as the lines that its log has, is left out as in a retry.
func (c *change) forkJournal(ctx context.Context, r, source *run.Run, plan *fork.Plan) error {
	const beforeCut = `position <= $3 AND NOT `
	if !plan.GetOtherEnvironment() {
		err := c.copyJournal(ctx, r, source, `(`+beforeCut+isFailure+` OR entry_key = $4 AND sealed IS NOT NULL)`, plan.Cut, plan.Tape)
		if err != nil {
			return err
		}
	}
	for keys := range slices.Chunk(plan.Only, eventsPerInsert) {
		err := c.copyJournal(ctx, r, source, beforeCut+isFailure+` AND entry_key IN (`+marks(4, len(keys))+`)`, withKeys(plan.Cut, keys)...)
		if err != nil {
			return err
		}
	}
	for keys := range slices.Chunk(plan.Without, eventsPerInsert) {
		if err := c.Exec(ctx, `DELETE FROM runner_journal WHERE run_id = $1 AND entry_key IN (`+marks(2, len(keys))+`)`, withKeys(r.ID, keys)...); err != nil {
			return err
		}
	}
	border, err := plan.Border(r.Journal.Length)
	if err != nil {
		return err
	}
	r.Journal.New = []*runnerv1.JournalRecord{border}
	if err := putJournal(ctx, c.Querier, r); err != nil {
		return err
	}
	r.Journal.New = nil
	return c.Row(ctx, `UPDATE runner_runs SET journal_bytes = (SELECT sum(length(body) + coalesce(length(sealed), 0))
		FROM runner_journal WHERE run_id = $1) WHERE id = $1 RETURNING journal_bytes`, r.ID)(&r.Journal.Bytes)
}

func withKeys(first any, keys []string) []any {
	args := []any{first}
	for _, key := range keys {
		args = append(args, key)
	}
	return args
}

// forkTranscripts copies each agent's transcript up to the last of the replies that the fork keeps.
func (c *change) forkTranscripts(ctx context.Context, r, source *run.Run, replies map[uint32]int) error {
	if len(replies) == 0 {
		return nil
	}
	if err := inheritTranscripts(ctx, c.Querier, r, source); err != nil {
		return err
	}
	agents, err := database.List(ctx, c.Querier, database.Column[uint32], `SELECT DISTINCT agent FROM runner_transcript_steps WHERE run_id = $1`, r.ID)
	for i := 0; i < len(agents) && err == nil; i++ {
		if kept := replies[agents[i]]; kept != fork.AllReplies {
			err = c.cutTranscript(ctx, r, agents[i], kept)
		}
	}
	return err
}

func (c *change) cutTranscript(ctx context.Context, r *run.Run, agent uint32, replies int) error {
	const steps = ` FROM runner_transcript_steps WHERE run_id = $1 AND agent = $2`
	if replies == 0 {
		return c.Exec(ctx, `DELETE`+steps, r.ID, agent)
	}
	var attempt, number int64
	_, err := database.List(ctx, c.Querier, func(scan database.Scan) (none struct{}, err error) {
		if replies == 0 {
			return none, database.ErrEnough
		}
		var body []byte
		if err := scan(&attempt, &number, &body); err != nil {
			return none, err
		}
		step := new(runnerv1.TranscriptStep)
		if err = proto.Unmarshal(body, step); step.GetReply() != nil {
			replies--
		}
		return none, err
	}, `SELECT attempt, number, body`+steps+` ORDER BY attempt, number`, r.ID, agent)
	if err != nil {
		return err
	}
	return c.Exec(ctx, `DELETE`+steps+` AND (attempt > $3 OR attempt = $3 AND number > $4)`, r.ID, agent, attempt, number)
}
