package admin

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/handoff/handoff/internal/store"
)

// series takes second, delivered and backlog of each sample.
func series(numbers ...int64) (samples []store.Sample) {
	for ; len(numbers) > 0; numbers = numbers[3:] {
		samples = append(samples, store.Sample{At: time.Unix(1e9+numbers[0], 0), Delivered: numbers[1], Backlog: numbers[2]})
	}
	return samples
}

func TestPaceSaysWhetherAndWhenARouteCatchesUp(t *testing.T) {
	for name, c := range map[string]struct {
		samples []store.Sample
		want    Pace
	}{
		"no sample":      {series(0, 5, 5), Pace{}},
		"long idle":      {series(0, 5, 0, 9000, 5, 0), Pace{}},
		"catching up":    {series(0, 0, 9000, 10, 1000, 8500, 20, 2000, 8000), Pace{100, -50, 160}},
		"falling behind": {series(0, 0, 100, 10, 100, 600), Pace{10, 50, 0}},
		"after a burst":  {series(0, 0, 0, 10, 0, 9000, 20, 1000, 8000), Pace{50, -100, 80}},
		"one dip":        {series(0, 0, 1000, 10, 100, 5000, 15, 150, 9000, 20, 200, 8900), Pace{10, 395, 0}},
		"just woken":     {series(0, 0, 0, 9000, 500, 0), Pace{100, 0, 0}},
		"skipped":        {series(0, 0, 900, 10, 0, 100), Pace{0, -80, 0}},
	} {
		now := c.samples[len(c.samples)-1]
		if got := paceOf(c.samples[:len(c.samples)-1], now, now.At, now.Backlog); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

func TestRouteWhoseRelayStoppedLongAgoHasNoRate(t *testing.T) {
	samples := series(0, 0, 0, 3, 500, 0, 9000, 500, 18_000)
	last, stop, now := samples[:1], samples[1], samples[2]
	if got, want := paceOf(last, now, stop.At, now.Backlog), (Pace{Growth: 2}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
	points := resample(append(deliveredBy(slices.Clip(last), stop.Delivered, stop.At), now), time.Second, 3)
	if got := points[len(points)-1]; got.Rate != 0 || got.Backlog != now.Backlog {
		t.Errorf("the chart ends with %+v", got)
	}
}

func TestChartsPutAChangeJustBeforeTheSampleThatShowsIt(t *testing.T) {
	var got string
	for _, p := range resample(series(0, 0, 0, 90, 1000, 70, 95, 1500, 30, 100, 1500, 0), 5*time.Second, 6) {
		got += fmt.Sprintf("%.0f/%d ", p.Rate, p.Backlog)
	}
	if want := "0/0 0/0 100/0 100/70 100/30 0/0 "; got != want {
		t.Errorf("the points are %s, want %s", got, want)
	}
}
