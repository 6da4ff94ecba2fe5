package evals

import "math"

// z is how many standard deviations hold 95% of a normal distribution.
const z = 1.959963984540054

// Interval is a 95% confidence interval.
type Interval struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

func rate(passes, runs int) float64 { return float64(passes) / float64(max(runs, 1)) }

// wilson is the score interval of a pass rate. Unlike the usual one, it stays wide when all of a few runs pass.
func wilson(passes, runs int) Interval {
	if runs == 0 {
		return Interval{0, 1}
	}
	p, n := rate(passes, runs), float64(runs)
	centre, spread, scale := p+z*z/(2*n), z*math.Sqrt(p*(1-p)/n+z*z/(4*n*n)), 1+z*z/n
	// Rounding must not leave the rate itself outside.
	return Interval{max(0, min(p, (centre-spread)/scale)), min(1, max(p, (centre+spread)/scale))}
}

// newcombe is the interval of the difference between two pass rates, made from the score interval of each.
func newcombe(passes, runs, passesBefore, runsBefore int) Interval {
	p, now := rate(passes, runs), wilson(passes, runs)
	q, before := rate(passesBefore, runsBefore), wilson(passesBefore, runsBefore)
	return Interval{p - q - math.Hypot(p-now.Low, before.High-q), p - q + math.Hypot(now.High-p, q-before.Low)}
}
