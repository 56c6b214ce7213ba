package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"time"
)

// A scenario is one table of the report. Each file registers its own from init.
type scenario struct {
	// name is what -run matches.
	name string
	// rank orders the report.
	rank  int
	title string
	// columns name the figures that a run returns, with their units.
	columns     []string
	contestants []contestant
	targets     []target
	// once is for a long run whose result hardly varies. It ignores -reps.
	once bool
}

// A contestant is one row of a table.
type contestant struct {
	// name is what -only matches.
	name string
	// run measures once. It returns an error unless it has verified its work.
	run func(*trial) (figures, error)
}

// figures follow a scenario's columns. Those left out at the end are shown as a dash.
type figures []float64

// A target is a figure or a ratio, and the bound that it should keep. One without a bound is only reported.
type target struct {
	what            string
	value           func(results) float64
	atLeast, atMost float64
}

// results hold the figures of each repetition, by contestant. One that failed has an empty entry.
type results map[string][]figures

// samples returns a contestant's figures in one column, in ascending order.
func (r results) samples(name string, column int) []float64 {
	var values []float64
	for _, f := range r[name] {
		if column < len(f) {
			values = append(values, f[column])
		}
	}
	slices.Sort(values)
	return values
}

// figure is a contestant's median in a column, or NaN if it has none.
func figure(column int, name string) func(results) float64 {
	return func(r results) float64 { return median(r.samples(name, column)) }
}

// ratio divides a contestant's median in a column by the highest among the others'. It is NaN unless all ran.
func ratio(column int, name string, others ...string) func(results) float64 {
	return func(r results) float64 {
		highest := math.Inf(-1)
		for _, other := range others {
			highest = max(highest, figure(column, other)(r))
		}
		return figure(column, name)(r) / highest
	}
}

func median(sorted []float64) float64 {
	if len(sorted) == 0 {
		return math.NaN()
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

var scenarios []scenario

func register(s ...scenario) { scenarios = append(scenarios, s...) }

func choose(names, contestants *regexp.Regexp) []scenario {
	var chosen []scenario
	for _, s := range scenarios {
		s.contestants = slices.DeleteFunc(slices.Clone(s.contestants), func(c contestant) bool { return !contestants.MatchString(c.name) })
		if names.MatchString(s.name) && len(s.contestants) > 0 {
			chosen = append(chosen, s)
		}
	}
	slices.SortStableFunc(chosen, func(a, b scenario) int { return cmp.Compare(a.rank, b.rank) })
	return chosen
}

// run lets the contestants take turns, so that a slow spell of the machine falls on all of them.
// One that fails loses its figures, and the others go on.
func (s scenario) run(ctx context.Context, l *lab, repetitions int) (r results, failures error) {
	if s.once {
		repetitions = 1
	}
	r = results{}
	for repetition := range repetitions {
		for turn := range s.contestants {
			c := s.contestants[(turn+repetition)%len(s.contestants)]
			if ctx.Err() != nil || repetition > 0 && len(r[c.name]) == 0 {
				continue
			}
			began := time.Now()
			f, err := l.try(ctx, c, repetitions > 1)
			if err != nil {
				err = fmt.Errorf("%s: %s: %w", s.name, c.name, err)
				progress("FAILED %v", err)
				r[c.name], failures = nil, errors.Join(failures, err)
				continue
			}
			r[c.name] = append(r[c.name], f)
			progress("%s %d/%d: %s: %s (took %.1fs)", s.name, repetition+1, repetitions, c.name,
				describe(s.columns, f), time.Since(began).Seconds())
		}
	}
	return r, errors.Join(failures, l.dropTemplates())
}
