// Command bench measures Handoff beside its peers, on throw-away servers, and prints Markdown tables.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"syscall"
	"time"
)

type options struct {
	scenarios, contestants regexp.Regexp
	repetitions            int
	size                   float64
	profile                string
	list                   bool
}

func main() {
	var o options
	all := regexp.MustCompile("")
	flag.TextVar(&o.scenarios, "run", all, "run the scenarios whose name matches this `regexp`")
	flag.TextVar(&o.contestants, "only", all, "run the contestants whose name matches this `regexp`")
	flag.IntVar(&o.repetitions, "reps", 3, "repetitions of each measurement")
	flag.Float64Var(&o.size, "size", 1, "`factor` for the number of events, such as 0.1 or 10")
	flag.StringVar(&o.profile, "cpuprofile", "", "write a CPU profile of this process to the `file`")
	flag.BoolVar(&o.list, "list", false, "list the scenarios and their contestants, and run nothing")
	flag.Parse()
	if err := run(&o); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(o *options) (err error) {
	chosen := choose(&o.scenarios, &o.contestants)
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("%q is no flag; choose scenarios with -run", flag.Arg(0))
	case o.repetitions < 1 || !(o.size > 0):
		return errors.New("-reps and -size must be above 0")
	case len(chosen) == 0:
		return errors.New("nothing matches -run and -only; -list shows the names")
	case o.list:
		printList(chosen)
		return nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	began := time.Now()
	l, err := openLab(ctx, o.size)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	if o.profile != "" {
		file, err := os.Create(o.profile)
		if err != nil {
			return err
		}
		l.onClose(file.Close)
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	printSetting(l, o)
	for _, s := range chosen {
		results, failures := s.run(ctx, l, o.repetitions)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		printResults(s, results)
		err = errors.Join(err, failures)
	}
	progress("done in %v", time.Since(began).Round(time.Second))
	return err
}

func progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
