package cli

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/tags"
)

// runFilter is the flags that pick runs, to list, to cancel or to retry them.
type runFilter struct {
	workflow, status, since, until, environment, errorCode string
	tags                                                   []string
}

var filterFlags = []string{"workflow", "status", "tag", "since", "until", "environment", "error"}

func (f *runFilter) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var((*once)(&f.workflow), "workflow", "only this workflow's runs")
	flags.Var((*once)(&f.status), "status", "only runs with this status")
	flags.StringArrayVar(&f.tags, "tag", nil, "only runs with this tag, as `NAME=VALUE`; if repeated, all must match")
	flags.Var((*once)(&f.since), "since", "only runs created since this `TIME`, such as 1h, 7d, 2027-01-31 or an ISO time")
	flags.Var((*once)(&f.until), "until", "only runs created before this `TIME`")
	flags.VarP((*once)(&f.environment), "environment", "e", "only runs in this environment, or with base, in none")
	flags.Var((*once)(&f.errorCode), "error", "only runs that ended with this error `CODE`")
}

// once is a flag that refuses a second value, since people who repeat a filter mean both.
type once string

func (o *once) Set(value string) error {
	if *o != "" && string(*o) != value {
		return errors.New("it takes one value; run the command once for each")
	}
	*o = once(value)
	return nil
}

func (o *once) String() string { return string(*o) }
func (*once) Type() string     { return "string" }

// hint says what else might have been meant, for a search that has found nothing.
func (f *runFilter) hint(s *session) {
	if upper := strings.ToUpper(f.errorCode); upper != f.errorCode && !strings.Contains(upper, ".") {
		note("A code's letter case counts. Did you mean --error %s?", upper)
	}
	if descriptor.IsBase(f.environment) {
		return
	}
	resp, err := authv1.NewEnvironmentServiceClient(s.conn).ListEnvironments(s.ctx, &authv1.ListEnvironmentsRequest{})
	if err == nil && !slices.ContainsFunc(resp.GetEnvironments(), func(e *authv1.Environment) bool { return strings.EqualFold(e.GetName(), f.environment) }) {
		note("There is no environment %q now; `trestle environments` lists them.", f.environment)
	}
}

func (f *runFilter) request() (req *runnerv1.ListRunsRequest, err error) {
	req = &runnerv1.ListRunsRequest{Workflow: f.workflow, Environment: strings.TrimSpace(f.environment), ErrorCode: strings.TrimSpace(f.errorCode)}
	if f.status != "" {
		if req.Status, err = show.ParseEnum[runnerv1.RunStatus]("--status", f.status); err != nil {
			return nil, err
		}
	}
	if req.Tags, err = parseTags(f.tags); err != nil {
		return nil, err
	}
	now := time.Now()
	if req.Since, err = parseMoment("--since", f.since, now); err != nil {
		return nil, err
	}
	req.Until, err = parseMoment("--until", f.until, now)
	return req, err
}

// firstSet returns the first of some flags that was given, or "".
func firstSet(cmd *cobra.Command, names []string) string {
	if i := slices.IndexFunc(names, cmd.Flags().Changed); i >= 0 {
		return names[i]
	}
	return ""
}

func parseTags(pairs []string) (map[string]string, error) {
	all := map[string]string{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !found {
			return nil, fault.New(fault.Validation, "--tag %.80q has no value", pair).WithHint("write NAME=VALUE, as in --tag order=4711")
		}
		if earlier, repeated := all[name]; repeated && earlier != value {
			return nil, fault.New(fault.Validation, "--tag gives %q two values, and a run has one for each name", name).WithHint("leave one out")
		}
		all[name] = value
	}
	return all, tags.Check(all)
}

func showTags(all map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		pairs = append(pairs, name+"="+all[name])
	}
	return strings.Join(pairs, ", ")
}

// daysAndRest splits off the unit that time.ParseDuration lacks.
var daysAndRest = regexp.MustCompile(`^(?:(\d{1,5}(?:\.\d+)?)d)?(\d.*)?$`)

// parseMoment reads how long ago something was, or its time. A time with no zone is local, as the CLI shows them.
func parseMoment(flag, text string, now time.Time) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	text = strings.TrimSpace(text)
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.ToUpper(text), time.Local); err == nil {
			return timestamppb.New(t), nil
		}
	}
	// A capital M is refused, as it may mean months.
	parts := daysAndRest.FindStringSubmatch(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if parts != nil && text != "" && !strings.Contains(text, "M") {
		days, _ := strconv.ParseFloat(parts[1], 64) // 0 if there are none.
		if rest, err := time.ParseDuration(cmp.Or(parts[2], "0s")); err == nil {
			return timestamppb.New(now.Add(-time.Duration(days * float64(24*time.Hour))).Add(-rest)), nil
		}
	}
	return nil, fault.New(fault.Validation, "%s %.80q is neither a duration nor a time", flag, text).
		WithHint("write 30m, 1h, 7d, 2027-01-31 or 2027-01-31T09:00:00Z")
}
