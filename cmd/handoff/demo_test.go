package main

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

func TestDemoPrintsItsAddressAndStopsCleanly(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	testenv.Require(t, err)
	defer func() { _ = out.Close() }()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	args, code := []string{"demo", "--listen", "127.0.0.1:0", "--dir", t.TempDir()}, make(chan int, 1)
	go func() { code <- run(invocation{ctx, out, io.Discard}, args) }()
	testenv.Eventually(t, "a curl line", func() bool {
		text, _ := os.ReadFile(out.Name())
		return strings.Contains(string(text), "curl http://127.0.0.1:")
	})
	if interrupt(); <-code != 0 {
		t.Error("an interrupt is no failure")
	}
}

func TestDemoExplainsWhyItCannotStart(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Require(t, err)
	defer func() { _ = taken.Close() }()
	file := filepath.Join(t.TempDir(), "file")
	testenv.Require(t, os.WriteFile(file, nil, 0o600))
	o := operator{T: t}
	o.refused("in use; choose another address", "demo", "--listen", taken.Addr().String(), "--dir", t.TempDir())
	o.refused("choose another directory", "demo", "--listen", "127.0.0.1:0", "--dir", file)
}
