package main

import (
	"fmt"
	"math"
	"os"
	"strconv"

	"github.com/dustin/go-humanize"
)

// row prints a line of the Markdown table at once, since the whole takes long.
func row(what, figure, floor, target, verdict string) {
	fmt.Fprintf(os.Stdout, "| %s | %s | %s | %s | %s |\n", what, figure, floor, target, verdict)
}

func header() {
	row("Work", "Figure", "Floor", "Target", "Result")
	row("---", "---", "---", "---", "---")
}

// number has three digits that count, and all that stand before the point.
func number(value float64) string {
	if math.Abs(value) >= 100 {
		return count(int(math.Round(value)))
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func count(n int) string { return humanize.Comma(int64(n)) }

// measure is a figure beside its floor.
type measure struct {
	what      string
	figure    float64
	unit      string
	floorName string
	floor     float64
}

func (m measure) judge(target string, met bool, by string) {
	floor, verdict := "", "Met"
	if m.floorName != "" {
		floor = fmt.Sprintf("%s: %s %s", m.floorName, number(m.floor), m.unit)
	}
	if !met {
		verdict = "**Missed**"
	}
	row(m.what, number(m.figure)+" "+m.unit, floor, target, verdict+by)
}

func (m measure) ratio() string { return ": " + number(m.figure/m.floor) }

func (m measure) atMost(ratio float64) {
	m.judge("≤ "+number(ratio)+" × floor", m.figure <= m.floor*ratio, m.ratio())
}

func (m measure) atLeast(ratio float64) {
	m.judge("≥ "+number(ratio)+" × floor", m.figure >= m.floor*ratio, m.ratio())
}

func (m measure) adds(most float64) {
	m.judge(fmt.Sprintf("≤ floor + %s %s", number(most), m.unit), m.figure <= m.floor+most, ": "+number(m.figure-m.floor)+" more")
}

func (m measure) under(limit float64) {
	m.judge(fmt.Sprintf("≤ %s %s", number(limit), m.unit), m.figure <= limit, "")
}

// note prints a cost that has no target.
func (m measure) note() { row(m.what, number(m.figure)+" "+m.unit, "", "", "") }
