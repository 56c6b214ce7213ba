package nats_test

import (
	"fmt"
	"log"

	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/nats"
)

func ExampleNewSink() {
	// It connects once a relay.Route sends through it.
	sink, err := nats.NewSink("nats://relay:password@nats1,nats2", nats.SinkOptions{
		Mapping: transport.Mapping{Target: "shop.{topic}"},
	})
	check(err)
	defer func() { check(sink.Close()) }()
	fmt.Println(sink.Destination())
	// Output: nats://nats1:4222
}

func ExampleNewReceiver() {
	// It connects once it is given to the Run of an inbox.Consumer.
	receiver, err := nats.NewReceiver("nats://nats1,nats2", nats.ReceiverOptions{Stream: "SHOP"})
	check(err)
	fmt.Println(receiver.Source())
	// Output: nats://nats1:4222 stream SHOP
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
