package kafka_test

import (
	"fmt"
	"log"

	"github.com/handoff/handoff/transport"
	"github.com/handoff/handoff/transport/kafka"
)

func ExampleNewSink() {
	// It connects once a relay.Route sends through it.
	sink, err := kafka.NewSink("kafka://kafka1,kafka2", kafka.SinkOptions{
		Mapping: transport.Mapping{Target: "shop.{topic}"},
	})
	check(err)
	defer func() { check(sink.Close()) }()
	fmt.Println(sink.Destination())
	// Output: kafka://kafka1:9092
}

func ExampleNewReceiver() {
	// It connects once it is given to the Run of an inbox.Consumer.
	receiver, err := kafka.NewReceiver("kafka://kafka1,kafka2", kafka.ReceiverOptions{Topics: []string{"shop.orders"}})
	check(err)
	fmt.Println(receiver.Source())
	// Output: kafka://kafka1:9092 topics shop.orders
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
