// Package doctor runs checks of an installation, and says what to do about each
// that does not pass.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Status is how a check ended.
type Status string

// Only Failed makes an installation unhealthy.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Skipped Status = "skipped"
	Failed  Status = "failed"
)

// Check tries one thing.
type Check struct {
	Name string
	// Fix serves for an error that has no hint of its own.
	Fix string
	// Run says what it found. Its error is a failure unless Warn or Skip made it.
	Run func(context.Context) (string, error)
}

// Result is what became of a Check.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
}

type lesser struct {
	error
	status Status
}

// Warn marks the lack of something that only some workflows need.
func Warn(err error) error { return lesser{err, Warning} }

// Skip marks a check that has nothing to try without a setting.
func Skip(flag string) error {
	return lesser{fault.New(fault.Validation, "no --%s", flag).WithHint("set --%s, or its TRESTLE_* variable", flag), Skipped}
}

// Run tries the checks side by side, and returns their results in order. If
// strict, whatever does not pass has failed.
func Run(ctx context.Context, checks []Check, timeout time.Duration, strict bool) []Result {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := make([]Result, len(checks))
	var all sync.WaitGroup
	for i, check := range checks {
		all.Go(func() {
			detail, err := check.Run(ctx)
			results[i] = check.result(detail, err, strict)
			if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				results[i].Detail = fmt.Sprintf("not done within the --timeout of %s: %s", timeout, results[i].Detail)
			}
		})
	}
	all.Wait()
	return results
}

func (c Check) result(detail string, err error, strict bool) Result {
	if err == nil {
		return Result{Name: c.Name, Status: OK, Detail: detail}
	}
	status := Failed
	if less, ok := errors.AsType[lesser](err); ok {
		if err = less.error; !strict {
			status = less.status
		}
	}
	why := fault.From(err)
	return Result{Name: c.Name, Status: status, Detail: why.Message, Fix: cmp.Or(why.Hint, c.Fix)}
}
