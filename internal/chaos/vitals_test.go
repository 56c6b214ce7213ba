//go:build linux

package chaos

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// vitals are how one process stands.
type vitals struct {
	HeapMiB, ResidentMiB, Goroutines, Sockets float64
	// P99 is in milliseconds, over the time since the last reading.
	P99 float64
}

// latencies keeps the first million durations since it was last read.
type latencies struct {
	mu    sync.Mutex
	taken []time.Duration
}

func (l *latencies) since(start time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.taken) < 1<<20 {
		l.taken = append(l.taken, time.Since(start))
	}
}

func (l *latencies) p99() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer func() { l.taken = nil }()
	return quantile(l.taken, 0.99)
}

func quantile[T time.Duration | float64](values []T, q float64) T {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[min(int(q*float64(len(values))), len(values)-1)]
}

func (c child) serveVitals(w http.ResponseWriter, _ *http.Request) {
	v := vitals{P99: c.latencies.p99().Seconds() * 1000, Goroutines: float64(runtime.NumGoroutine())}
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	statm, err := os.ReadFile("/proc/self/statm")
	must(err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	must(err)
	v.HeapMiB, v.ResidentMiB = float64(memory.HeapAlloc)/(1<<20), float64(resident*os.Getpagesize())/(1<<20)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") {
			v.Sockets++
		}
	}
	must(json.NewEncoder(w).Encode(v))
}
