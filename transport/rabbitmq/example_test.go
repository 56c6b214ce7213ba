package rabbitmq_test

import (
	"fmt"
	"log"

	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/rabbitmq"
)

func ExampleNewSink() {
	// It connects once a relay.Route sends through it.
	sink, err := rabbitmq.NewSink("amqp://relay:password@rabbit1/shop?exchange=events", rabbitmq.SinkOptions{
		Mapping: transport.Mapping{Target: "{topic}.{type}"},
	})
	check(err)
	defer func() { check(sink.Close()) }()
	fmt.Println(sink.Destination())
	// Output: amqp://rabbit1:5672/shop?exchange=events
}

func ExampleNewReceiver() {
	// It connects once it is given to the Run of an inbox.Consumer.
	receiver, err := rabbitmq.NewReceiver("amqp://rabbit1/shop", rabbitmq.ReceiverOptions{Queue: "billing"})
	check(err)
	fmt.Println(receiver.Source())
	// Output: amqp://rabbit1:5672/shop queue billing
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
