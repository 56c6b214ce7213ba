package transport

// A Mapping says where in a broker events go, and which headers they gain. With the zero value the target
// is the event's topic.
//
// Each value is a template, in which {topic}, {key}, {type}, {id} and {header.NAME} stand for the event's
// own, and {{ and }} for braces.
type Mapping struct {
	// Target is the NATS subject, Kafka topic, RabbitMQ routing key or Redis stream, such as "shop.{topic}".
	Target string
	// Targets replaces Target for the topics that it names.
	Targets map[string]string
	// Headers are added to each message. An event that sets one of them itself is rejected.
	Headers map[string]string
}
