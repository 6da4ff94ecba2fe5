package report

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

func notice(text string) *runnerv1.Event {
	return &runnerv1.Event{Kind: &runnerv1.Event_Notice{Notice: &runnerv1.Notice{Text: text}}}
}

func output(json string) *runnerv1.Outcome {
	return &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: json}}
}

func TestAShortRunIsOneMaskedReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := mask.New()
		g.Add("KEY", "swordfish")
		var got []*runnerv1.ReportRequest
		r := Start(t.Context(), g, func(_ context.Context, request *runnerv1.ReportRequest) error {
			got = append(got, request)
			return nil
		}, func(err error) { t.Error(err) })
		r.Emit(notice("swordfish"))
		synctest.Wait()
		if err := r.Finish(output(`"swordfish"`)); err != nil || len(got) != 1 {
			t.Fatalf("%d reports, error %v", len(got), err)
		}
		if got[0].GetEvents()[0].GetNotice().GetText() != "[redacted:KEY]" || got[0].GetOutcome().GetOutputJson() != `"[redacted:KEY]"` {
			t.Errorf("got %v", got[0])
		}
	})
}

func TestProseIsReportedSoonButNotTokenByToken(t *testing.T) {
	for gap, longest := range map[time.Duration]time.Duration{time.Millisecond: prosePeriod, 100 * time.Millisecond: proseLinger} {
		synctest.Test(t, func(t *testing.T) {
			var last time.Time
			r := Start(t.Context(), mask.New(), func(_ context.Context, request *runnerv1.ReportRequest) error {
				if request.GetOutcome() != nil {
					return nil
				}
				if waited := time.Since(request.GetEvents()[0].GetTime().AsTime()); waited > longest || time.Since(last) < prosePeriod {
					t.Errorf("with a token every %s, one waited %s, and its report came %s after the last", gap, waited, time.Since(last))
				}
				last = time.Now()
				return nil
			}, func(err error) { t.Error(err) })
			for range 100 {
				r.Emit(&runnerv1.Event{Kind: &runnerv1.Event_TextDelta{TextDelta: &runnerv1.TextBlock{Text: "word"}}})
				time.Sleep(gap)
			}
			if err := r.Finish(output("1")); err != nil || last.IsZero() {
				t.Errorf("nothing was reported before the outcome, which gave %v", err)
			}
		})
	}
}

func TestEveryEventArrivesOnceWhateverIsLost(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		count := rapid.IntRange(0, 6000).Draw(rt, "count")
		big := rapid.IntRange(0, 12).Draw(rt, "big")
		losses := rapid.SliceOfN(rapid.SampledFrom([]string{"nothing", "request", "response"}), 0, 12).Draw(rt, "losses")
		var log []string
		var ended, oversize bool
		var err error
		synctest.Test(t, func(t *testing.T) {
			r := Start(t.Context(), mask.New(), func(_ context.Context, request *runnerv1.ReportRequest) error {
				lost := "nothing"
				if len(losses) > 0 {
					lost, losses = losses[0], losses[1:]
				}
				if lost != "request" {
					oversize = oversize || len(request.GetEvents()) > 1000 || proto.Size(request) > maxBatchBytes+1<<20
					for _, e := range request.GetEvents()[len(log)-int(request.GetEventsBefore()):] {
						log = append(log, strings.TrimSpace(e.GetNotice().GetText()))
					}
					ended = request.GetOutcome() != nil
				}
				if lost != "nothing" {
					return fault.New(fault.Unavailable, "lost")
				}
				return nil
			}, func(error) {})
			for i := range count {
				text := strconv.Itoa(i)
				if i < big {
					text += strings.Repeat(" ", 400<<10)
				}
				r.Emit(notice(text))
			}
			err = r.Finish(output("1"))
		})
		if err != nil || !ended || oversize || len(log) != count {
			rt.Fatalf("error %v, ended %v, oversize %v, %d events", err, ended, oversize, len(log))
		}
		for i, text := range log {
			if text != strconv.Itoa(i) {
				rt.Fatalf("event %d is %s", i, text)
			}
		}
	})
}

func TestAFullQueueWaitsUntilDeliveryStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := make(chan error)
		var failure error
		r := Start(t.Context(), mask.New(), func(context.Context, *runnerv1.ReportRequest) error { return <-answer }, func(err error) { failure = err })
		var emitted atomic.Int64
		go func() {
			for range 3 * maxQueueEvents {
				r.Emit(notice("x"))
				emitted.Add(1)
			}
		}()
		synctest.Wait()
		if n := emitted.Load(); n < maxQueueEvents || n > maxQueueEvents+maxBatchEvents {
			t.Errorf("%d events were taken while the runner was silent", n)
		}
		answer <- fault.New(fault.AttemptEnded, "ended")
		synctest.Wait()
		if err := r.Finish(output("")); emitted.Load() != 3*maxQueueEvents || !fault.Is(failure, fault.AttemptEnded) || !fault.Is(err, fault.AttemptEnded) {
			t.Errorf("%d emitted, failed with %v, finished with %v", emitted.Load(), failure, err)
		}
	})
}

func TestARecordCountsAsStoredOnlyOnceTheRunnerHasItAndAllBefore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOf(rapid.SampledFrom([]string{"event", "record", "urgent record", "pause"})).Draw(t, "items")
		losses := rapid.SliceOf(rapid.SampledFrom([]string{"nothing", "request", "response"})).Draw(t, "losses")
		rapid.SyncTest(t, func(t *rapid.T) {
			var storedEvents, storedRecords atomic.Int64
			r := Start(context.Background(), mask.New(), func(_ context.Context, request *runnerv1.ReportRequest) error {
				time.Sleep(linger / 3)
				lost := "nothing"
				if len(losses) > 0 {
					lost, losses = losses[0], losses[1:]
				}
				if lost != "request" {
					storedEvents.Store(request.GetEventsBefore() + int64(len(request.GetEvents())))
					for _, record := range request.GetRecords() {
						storedRecords.CompareAndSwap(record.GetPosition()-1, record.GetPosition())
					}
				}
				if lost != "nothing" {
					return fault.New(fault.Unavailable, "lost")
				}
				return nil
			}, func(err error) { t.Error(err) })

			ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
			defer cancel()
			var waiting sync.WaitGroup
			var events, records int64
			for _, item := range items {
				switch item {
				case "pause":
					time.Sleep(linger / 2)
				case "event":
					events++
					r.Emit(notice("x"))
				default:
					records++
					position, eventsBefore := records, events
					stored := r.Record(&runnerv1.JournalRecord{Position: position}, item == "urgent record")
					waiting.Go(func() {
						if err := stored(ctx); err != nil || storedRecords.Load() < position || storedEvents.Load() < eventsBefore {
							t.Errorf("record %d gave %v, with %d records and %d of %d events stored",
								position, err, storedRecords.Load(), storedEvents.Load(), eventsBefore)
						}
					})
				}
			}
			waiting.Wait()
			if err := r.Finish(output("1")); err != nil {
				t.Fatal(err)
			}
		})
	})
}
