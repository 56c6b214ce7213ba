package redis_test

import (
	"fmt"
	"log"

	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/redis"
)

func ExampleNewSink() {
	// It connects once a relay.Route sends through it.
	sink, err := redis.NewSink("redis://relay:password@redis1", redis.SinkOptions{
		Mapping: transport.Mapping{Target: "shop:{topic}"},
	})
	check(err)
	defer func() { check(sink.Close()) }()
	fmt.Println(sink.Destination())
	// Output: redis://redis1:6379
}

func ExampleNewReceiver() {
	// It connects once it is given to the Run of an inbox.Consumer.
	receiver, err := redis.NewReceiver("redis://redis1", redis.ReceiverOptions{Stream: "shop:orders"})
	check(err)
	fmt.Println(receiver.Source())
	// Output: redis://redis1:6379 stream shop:orders
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
