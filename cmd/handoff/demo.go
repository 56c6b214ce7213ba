package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"

	"github.com/handoff/handoff/examples/shop/demo"
)

type demoCommand struct {
	Listen string `default:"127.0.0.1:8420" placeholder:"ADDR" help:"Where to serve the shop (default ${default}). It has no real login, so keep it on loopback."`
	Dir    string `default:"handoff-demo" type:"path" placeholder:"DIR" help:"Where the shop keeps its data (default ./${default})."`
	consoleFlags
}

func (c *demoCommand) Run(in invocation) error {
	listener, err := listen(in, c.Listen)
	if err != nil {
		return err
	}
	access, err := consoleOptions(c.over(config{}), listener, slog.New(slog.NewTextHandler(in.log, nil)))
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	err = demo.Run(in, listener, c.Dir, access, in.out, func() { c.greet(in, listener.Addr().(*net.TCPAddr)) })
	if err != nil && in.Err() == nil {
		return fmt.Errorf("cannot run the shop in %s: %w; choose another directory with --dir", c.Dir, err)
	}
	fmt.Fprintf(in.out, "\nStopped. The data stays in %s.\n", c.Dir)
	return nil
}

func (c *demoCommand) greet(in invocation, address *net.TCPAddr) {
	host := address.IP.String()
	if address.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	fmt.Fprintf(in.out, `The shop is open at http://%[1]s

Open it in a browser, or place an order from here. Send it twice: there is still one order.

  curl http://%[1]s/api/orders -H 'Idempotency-Key: my-first-order' -d '{"item":"tea","quantity":1}'

The operations console is at http://%[1]s/console/

The data is in %[2]s. Each step of each write shows below. Ctrl-C stops it.

`, net.JoinHostPort(host, strconv.Itoa(address.Port)), c.Dir)
}
