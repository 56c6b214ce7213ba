package transport

// Debezium returns the mapping with the topic and the id header that Debezium's outbox event router gives by default.
func Debezium() Mapping {
	return Mapping{Target: "outbox.event.{topic}", Headers: map[string]string{"id": "{id}"}}
}
