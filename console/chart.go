package console

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/handoff/handoff/internal/admin"
)

// A chart is drawn in a box of chartPoints-1 by chartHeight, with the present at the right edge.
type chart struct {
	Name, Class string
	// First, Peak and Last say in words what the line shows.
	First, Peak, Last string
	Box, Line, Area   string
}

const chartHeight = 100

func charts(points []admin.Point) []chart {
	if len(points) == 0 {
		points = []admin.Point{{}}
	}
	var rates, backlogs, ages []float64
	for _, p := range points {
		rates, backlogs, ages = append(rates, p.Rate), append(backlogs, float64(p.Backlog)), append(ages, p.OldestSeconds)
	}
	return []chart{
		draw("Throughput", "throughput", rates, func(v float64) string { return rate(v) + "/s" }),
		draw("Backlog", "backlog", backlogs, humanize.Commaf),
		draw("Oldest age", "oldest", ages, age),
	}
}

func draw(name, class string, values []float64, words func(float64) string) chart {
	peak, left := slices.Max(values), chartPoints-len(values)
	var line strings.Builder
	for i, v := range values {
		fmt.Fprintf(&line, "%d,%.1f ", left+i, chartHeight*(1-0.94*v/max(peak, 1)))
	}
	return chart{
		Name: name, Class: class, First: words(values[0]), Peak: words(peak), Last: words(values[len(values)-1]),
		Box:  fmt.Sprintf("0 0 %d %d", chartPoints-1, chartHeight),
		Line: line.String(), Area: fmt.Sprintf("%d,%d %s%d,%[2]d", left, chartHeight, line.String(), chartPoints-1),
	}
}
