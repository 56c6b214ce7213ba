package transport

import "context"

// A Receiver brings messages from a broker or from webhook requests to an inbox.
//
// Its constructor succeeds while the source is down, and it holds a connection only during Receive.
type Receiver interface {
	// Receive passes messages to intake.Take until ctx ends, Take fails or the source does. Then it waits
	// for the Done of every message that was taken, sends the acknowledgements that it can, and returns why
	// it stopped. The inbox calls it again after a pause; calls on one receiver do not overlap.
	//
	// Each call is free of gaps: before it passes on a message, it has passed on every earlier one of that
	// topic and key that is not acknowledged, also those that went to a crashed process or an earlier call.
	// Repeats may come at any time and in any order. A receiver that cannot rule out a gap returns.
	//
	// It drops nothing, whatever a message holds. Only a source that is told of a refusal, as a webhook's
	// sender is, may be refused.
	Receive(ctx context.Context, intake Intake) error
	// Exclusive reports that the source cannot keep each key with one process. Receive is then called only
	// in the process that holds the consumer's lease, and the others stand by. A process that was paused
	// may still be receiving for a moment after it has lost the lease.
	Exclusive() bool
	// Source names where messages come from, without secrets.
	Source() string
}

// An Intake is the inbox's end of one call of Receive.
type Intake struct {
	// Consumer is the inbox's name, and the default name of the consumer or group at the broker.
	Consumer string
	// MaxPayload is the largest payload that the inbox applies, in bytes. It keeps a larger one as dead.
	MaxPayload int
	// Take queues a message, and blocks while the inbox is full. It may be called concurrently; messages
	// of one topic and key are applied in the order of the calls. After an error Done is not called.
	Take func(ctx context.Context, m Message) error
}

// A Message is an event that waits to be acknowledged.
type Message struct {
	// Event belongs to the inbox once it is taken. It need not be valid, but its ID is the same in every
	// delivery: for a message without one, the receiver makes one from its place at the source.
	Event Event
	// Fault, if set, says why the receiver could not make a proper event. The inbox keeps it as dead.
	Fault error
	// Done is called once, from any goroutine, and must not block for long. With nil, the message is
	// applied, parked or a duplicate, that is committed, and the receiver acknowledges it. With an error,
	// the source has to deliver it again; no later message of its key is applied in this call of Receive,
	// whose context ends. Messages of different keys are done in any order.
	Done func(err error)
}
