package transport_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func ExampleFunc() {
	mail := transport.Func(func(_ context.Context, e transport.Event) error {
		if len(e.Payload) == 0 {
			return retry.Reject(errors.New("no address")) // Any unmarked error would be retried.
		}
		return nil
	})

	// The relay makes such calls for a route that has the sink.
	for _, address := range []string{"user@shop.example", ""} {
		mail.Send(context.Background(), transport.Batch{
			Events: []*transport.Event{{Topic: "users", Payload: []byte(address)}},
			Report: func(_ int, err error) { fmt.Println(err) },
		})
	}
	// Output:
	// <nil>
	// no address
}
