package main

import (
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"
)

func printList(chosen []scenario) {
	for _, s := range chosen {
		fmt.Printf("%s: %s\n", s.name, s.title)
		for _, c := range s.contestants {
			fmt.Println("   ", c.name)
		}
	}
}

func printSetting(l *lab, o *options) {
	fmt.Printf("- Machine: %s, shared by the servers and the contestants\n", machine())
	fmt.Printf("- Servers: PostgreSQL %s with fsync on (%s); NATS %s with JetStream on file\n",
		l.postgresVersion, strings.Join(postgresSettings, ", "), l.natsVersion)
	versions := []string{runtime.Version()}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if name, ok := reportedModules[module.Path]; ok {
				versions = append(versions, name+" "+module.Version)
			}
		}
	}
	fmt.Printf("- Built with: %s\n", strings.Join(versions, ", "))
	fmt.Printf("- Figures: the median of %d, with the lowest and highest in brackets; size factor %g\n", o.repetitions, o.size)
}

var reportedModules = map[string]string{
	"github.com/ThreeDotsLabs/watermill":        "Watermill",
	"github.com/ThreeDotsLabs/watermill-sql/v4": "watermill-sql",
	"github.com/riverqueue/river":               "River",
	"github.com/jackc/pgx/v5":                   "pgx",
	"github.com/nats-io/nats.go":                "nats.go",
	"github.com/twmb/franz-go":                  "franz-go",
	"github.com/rabbitmq/amqp091-go":            "amqp091-go",
	"github.com/redis/go-redis/v9":              "go-redis",
}

func machine() string {
	text := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return text
	}
	if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
		text += " of " + cpus[0].ModelName
	}
	if memory, err := proc.Meminfo(); err == nil && memory.MemTotalBytes != nil {
		text += ", " + humanize.IBytes(*memory.MemTotalBytes)
	}
	return text
}

func printResults(s scenario, r results) {
	fmt.Printf("\n### %s (`%s`)\n\n", s.title, s.name)
	printRow(append([]string{""}, s.columns...)...)
	fmt.Println("|---|" + strings.Repeat("--:|", len(s.columns)))
	for _, c := range s.contestants {
		cells := []string{c.name}
		for column := range s.columns {
			if len(r[c.name]) == 0 {
				cells = append(cells, "failed")
			} else {
				cells = append(cells, summary(r.samples(c.name, column)))
			}
		}
		printRow(cells...)
	}
	if len(s.targets) == 0 {
		return
	}
	fmt.Println("\n| | measured | target | |\n|---|--:|--:|---|")
	for _, t := range s.targets {
		value := t.value(r)
		bound, verdict := t.judge(value)
		printRow(t.what, number(value), bound, verdict)
	}
}

func (t target) judge(value float64) (bound, verdict string) {
	var met bool
	switch {
	case t.atLeast != 0:
		bound, met = fmt.Sprintf("≥ %g", t.atLeast), value >= t.atLeast
	case t.atMost != 0:
		bound, met = fmt.Sprintf("≤ %g", t.atMost), value <= t.atMost
	default:
		return "", ""
	}
	switch {
	case math.IsNaN(value):
		return bound, "not measured"
	case met:
		return bound, "met"
	default:
		return bound, "**missed**"
	}
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func summary(sorted []float64) string {
	text := number(median(sorted))
	if len(sorted) > 1 && sorted[0] != sorted[len(sorted)-1] {
		text += fmt.Sprintf(" (%s–%s)", number(sorted[0]), number(sorted[len(sorted)-1]))
	}
	return text
}

func describe(columns []string, f figures) string {
	parts := make([]string, len(f))
	for i, value := range f {
		parts[i] = columns[i] + " " + number(value)
	}
	return strings.Join(parts, "; ")
}

func number(value float64) string {
	switch {
	case math.IsNaN(value):
		return "–"
	case math.IsInf(value, 0):
		return "∞"
	case value >= 100 || value == 0:
		return humanize.Comma(int64(math.Round(value)))
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	default:
		return fmt.Sprintf("%.2f", value)
	}
}
