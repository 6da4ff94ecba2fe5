package cli

import (
	"cmp"
	"math"
	"strings"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

func (s *session) schedules(workflow string) ([]*runnerv1.Schedule, error) {
	return paged(math.MaxUint32, func(size uint32, token string) ([]*runnerv1.Schedule, string, error) {
		resp, err := runnerv1.NewScheduleServiceClient(s.conn).ListSchedules(s.ctx, &runnerv1.ListSchedulesRequest{Workflow: workflow, PageSize: size, PageToken: token})
		return resp.GetSchedules(), resp.GetNextPageToken(), err
	})
}

func rule(schedule *runnerv1.Schedule) string {
	when := schedule.GetWhen()
	if when.GetRate() != "" {
		return "every " + when.GetRate()
	}
	return strings.TrimSpace(cmp.Or(when.GetCron(), "at "+when.GetAt()) + " " + when.GetTimezone())
}

func nextTimes(schedule *runnerv1.Schedule, most int) string {
	if schedule.GetPaused() {
		return "paused"
	}
	var times []string
	for _, t := range schedule.GetNextTimes() {
		times = append(times, show.Time(t)+t.AsTime().Local().Format(" MST"))
	}
	return cmp.Or(strings.Join(times[:min(most, len(times))], ", "), "none")
}

func schedulesCommand() *cobra.Command {
	list := func() *cobra.Command {
		var workflow string
		cmd := withJSON(remote("list", "List cron triggers and the schedules that programs made", func(s *session, _ []string) error {
			all, err := s.schedules(workflow)
			return listing(s.cmd, all, err, "No schedules.", "ID WORKFLOW RULE NEXT FROM", func(one *runnerv1.Schedule) []string {
				return []string{one.GetId(), one.GetWorkflow(), rule(one), nextTimes(one, 1), cmp.Or(one.GetMakerId(), "descriptor")}
			})
		}))
		cmd.Flags().StringVar(&workflow, "workflow", "", "list only this workflow's")
		return cmd
	}
	setPaused := func(verb, short string, paused bool) *cobra.Command {
		return remote(verb+" ID", short, func(s *session, args []string) error {
			_, err := runnerv1.NewScheduleServiceClient(s.conn).SetSchedulePaused(s.ctx, &runnerv1.SetSchedulePausedRequest{Id: args[0], Paused: paused})
			return done(err, "%s is %sd.", args[0], verb)
		})
	}
	remove := destructive(remote("delete ID", "Delete a schedule that a program made", func(s *session, args []string) error {
		_, err := runnerv1.NewScheduleServiceClient(s.conn).DeleteSchedule(s.ctx, &runnerv1.DeleteScheduleRequest{Id: args[0]})
		return done(err, "Deleted %s.", args[0])
	}), "delete the schedule %s")
	return group("schedules", "Manage what starts runs by the clock", list, remove,
		setPaused("pause", "Stop a schedule", true), setPaused("resume", "Let a schedule go on from its next time", false))
}
