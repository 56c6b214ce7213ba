package console

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/handoff/handoff/internal/admin"
)

// A chart is drawn in a box of 100 by 100, with the present at the right edge.
type chart struct {
	Name, Class string
	// Span is how far back it goes, which for a young route is less than was asked for.
	Span string
	// First, Peak and Last say in words what the line shows.
	First, Peak, Last string
	Line              string
}

func charts(points []admin.Point, span string) []chart {
	if len(points) == 0 {
		points = []admin.Point{{}}
	}
	if len(points) < chartPoints {
		span = admin.Age(points[len(points)-1].At.Sub(points[0].At))
	}
	var rates, backlogs, ages []float64
	for _, p := range points {
		rates, backlogs, ages = append(rates, p.Rate), append(backlogs, float64(p.Backlog)), append(ages, p.OldestSeconds)
	}
	return []chart{
		chart{Name: "Throughput", Class: "throughput", Span: span}.draw(rates, func(v float64) string { return rate(v) + "/s" }),
		chart{Name: "Backlog", Class: "backlog", Span: span}.draw(backlogs, humanize.Commaf),
		chart{Name: "Oldest age", Class: "oldest", Span: span}.draw(ages, age),
	}
}

func (c chart) draw(values []float64, words func(float64) string) chart {
	if len(values) == 1 {
		values = append(values, values[0])
	}
	peak, last := slices.Max(values), len(values)-1
	var line strings.Builder
	for i, v := range values {
		fmt.Fprintf(&line, "%.1f,%.1f ", 100*float64(i)/float64(last), 100-94*v/max(peak, 1))
	}
	c.First, c.Peak, c.Last, c.Line = words(values[0]), words(peak), words(values[last]), line.String()
	return c
}
