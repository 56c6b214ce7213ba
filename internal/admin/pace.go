package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/handoff/handoff/internal/store"
)

// paceWindow is how far back a pace looks.
const paceWindow = 30 * time.Second

// A Pace is how a route has moved lately.
type Pace struct {
	// Rate is the events delivered in a second, and Growth is by how many the backlog grows in one.
	Rate   float64 `json:"rate"`
	Growth float64 `json:"backlog_growth"`
	// FinishSeconds is how long the backlog lasts at this pace, without what is parked. It is 0 unless that shrinks.
	FinishSeconds float64 `json:"finish_seconds"`
}

// paceOf compares now with the first sample in the window. The samples begin with the last one before it.
func paceOf(samples []store.Sample, now store.Sample, deliveredAt time.Time, flowing int64) (p Pace) {
	delivering := now.At.Sub(deliveredAt) <= paceWindow
	for len(samples) > 0 && now.At.Sub(samples[0].At) > paceWindow {
		if len(samples) == 1 || now.At.Sub(samples[1].At) < time.Second {
			// While a relay runs, nothing changed after this one until the next was due. Without one, nobody takes samples.
			if delivering {
				samples[0].At = now.At.Add(-store.SampleEvery)
			}
			break
		}
		samples = samples[1:]
	}
	if len(samples) == 0 || now.At.Sub(samples[0].At) < time.Second/2 {
		return p
	}
	seconds := now.At.Sub(samples[0].At).Seconds()
	if p.Growth = float64(now.Backlog-samples[0].Backlog) / seconds; delivering {
		p.Rate = float64(max(now.Delivered-samples[0].Delivered, 0)) / seconds
	}
	// After a burst the window begins before the backlog did, and only the time since its peak tells how fast it goes.
	peak := samples[0]
	for _, sample := range samples {
		if sample.Backlog > peak.Backlog && now.At.Sub(sample.At) >= 2*store.SampleEvery { // One dip is no trend.
			peak = sample
		}
	}
	if fall := float64(peak.Backlog-now.Backlog) / now.At.Sub(peak.At).Seconds(); fall > 0 && flowing > 0 && p.Rate > 0 {
		p.Growth, p.FinishSeconds = -fall, float64(flowing)/fall
	}
	return p
}

// Trend says whether a route that is behind is catching up, or is empty.
func (r RouteStatus) Trend() string {
	switch {
	case r.Backlog == r.Parked || r.OldestSeconds < store.SampleEvery.Seconds() || r.Rate == 0:
		return ""
	case r.FinishSeconds > 0:
		return fmt.Sprintf("catching up by %.0f events a second; done in about %s", -r.Growth, Age(Seconds(r.FinishSeconds+1)))
	}
	return fmt.Sprintf("not catching up: it delivers %.0f events a second, and %.0f come in", r.Rate, r.Rate+r.Growth)
}

// Seconds turns a figure of the status into a duration.
func Seconds(seconds float64) time.Duration {
	return time.Duration(min(seconds, 1e9) * float64(time.Second))
}

// A Point is one step of a route's charts.
type Point struct {
	At            time.Time `json:"at"`
	Rate          float64   `json:"rate"`
	Backlog       int64     `json:"backlog"`
	OldestSeconds float64   `json:"oldest_seconds"`
}

// History returns evenly spaced points of a route that end with its status, which was read at now.
// They begin with the route's first sample, if that lies within the span.
func History(ctx context.Context, s *store.Store, route RouteStatus, now time.Time, span time.Duration, points int) ([]Point, error) {
	samples, err := s.Samples(ctx, route.Name, now.Add(-span))
	if err != nil {
		return nil, err
	}
	last := store.Sample{At: now, Delivered: route.Delivered, Backlog: route.Backlog}
	if route.OldestSeconds > 0 {
		last.Oldest = now.Add(-Seconds(route.OldestSeconds))
	}
	for len(samples) > 0 && !samples[len(samples)-1].At.Before(now) {
		samples = samples[:len(samples)-1]
	}
	return resample(append(deliveredBy(samples, route.Delivered, route.DeliveredAt), last), span/time.Duration(points), points), nil
}

// deliveredBy adds a sample for the last delivery, if none came after it. Else what a relay delivered
// just before it stopped would show as the present rate, for as long as it stays down.
func deliveredBy(samples []store.Sample, delivered int64, at time.Time) []store.Sample {
	if len(samples) == 0 || !samples[len(samples)-1].At.Before(at) {
		return samples
	}
	closing := samples[len(samples)-1]
	closing.At, closing.Delivered = at, delivered
	return append(samples, closing)
}

func resample(samples []store.Sample, step time.Duration, points int) []Point {
	var (
		history = []Point{}
		end     = samples[len(samples)-1].At
		before  = float64(samples[0].Delivered)
	)
	for i := points; i >= 0; i-- {
		at := end.Add(-time.Duration(i) * step)
		if at.Before(samples[0].At) {
			continue
		}
		p := Point{At: at, Backlog: samples[0].Backlog}
		for len(samples) > 1 && !samples[1].At.After(at) {
			samples = samples[1:]
			p.Backlog = max(p.Backlog, samples[0].Backlog)
		}
		if step <= store.SampleEvery || i == 0 {
			p.Backlog = samples[0].Backlog // Only a long step shows its peak.
		}
		if oldest := samples[0].Oldest; !oldest.IsZero() {
			p.OldestSeconds = max(at.Sub(oldest).Seconds(), 0)
		}
		delivered := float64(samples[0].Delivered)
		if len(samples) > 1 {
			// Samples pause while nothing changes, so a change happened shortly before the sample that shows it.
			during := min(samples[1].At.Sub(samples[0].At), 2*store.SampleEvery)
			share := max(1-samples[1].At.Sub(at).Seconds()/during.Seconds(), 0)
			delivered += share * float64(samples[1].Delivered-samples[0].Delivered)
		}
		if p.Rate, before = max(delivered-before, 0)/step.Seconds(), delivered; i < points {
			history = append(history, p)
		}
	}
	return history
}
