package main

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// timed returns how long do took, in milliseconds.
func timed(do func() error) (float64, error) {
	began := time.Now()
	err := do()
	return time.Since(began).Seconds() * 1000, err
}

// medians returns the median time of each work. The works take turns, as a
// machine's speed drifts. prepare comes before each turn, and is not counted.
func medians(rounds int, prepare func() error, works ...func() error) ([]float64, error) {
	times := make([][]float64, len(works))
	for range rounds {
		for i, work := range works {
			if err := prepare(); err != nil {
				return nil, err
			}
			took, err := timed(work)
			if err != nil {
				return nil, err
			}
			times[i] = append(times[i], took)
		}
	}
	all := make([]float64, len(works))
	for i := range all {
		all[i] = percentile(times[i], 50)
	}
	return all, nil
}

func unprepared() error { return nil }

// paced times calls that begin a gap apart.
func paced(calls int, gap time.Duration, do func() error) ([]float64, error) {
	all := make([]float64, calls)
	for i := range all {
		next := time.Now().Add(gap)
		var err error
		if all[i], err = timed(do); err != nil {
			return nil, err
		}
		time.Sleep(time.Until(next))
	}
	return all, nil
}

func percentile(all []float64, p int) float64 {
	return slices.Sorted(slices.Values(all))[(len(all)*p+99)/100-1]
}

// rate has several callers repeat do while more says so, and returns how many calls ended a second.
func rate(callers int, more func(begun int64) bool, do func() error) (float64, error) {
	var begun, ended atomic.Int64
	var group errgroup.Group
	began := time.Now()
	for range callers {
		group.Go(func() error {
			for more(begun.Add(1) - 1) {
				if err := do(); err != nil {
					return err
				}
				ended.Add(1)
			}
			return nil
		})
	}
	err := group.Wait()
	return float64(ended.Load()) / time.Since(began).Seconds(), err
}

func during(d time.Duration) func(int64) bool {
	end := time.Now().Add(d)
	return func(int64) bool { return time.Now().Before(end) }
}

func upTo(calls int) func(int64) bool {
	return func(begun int64) bool { return begun < int64(calls) }
}

// until polls for five minutes at most.
func until(reached func() (bool, error)) error {
	for end := time.Now().Add(5 * time.Minute); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if ok, err := reached(); ok || err != nil {
			return err
		}
	}
	return errors.New("gave up waiting")
}
