package kafka

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/handoff/handoff/internal/cloudevents"
	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/transport"
)

// Places in a record batch of version 2.
const (
	lengthEnd = 12
	crcEnd    = 21
	headerEnd = 61
)

// headerRoom is about what the CloudEvents headers add to an event.
const headerRoom = 256

func recordSize(e *transport.Event) int { return event.Size(e) + headerRoom }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// encode returns the chosen events as one record batch.
//
// Its time is the present one, since Kafka's retention would soon delete a replayed event under its own.
// It has no producer id: the sink never repeats a request that may have been stored.
//
//nolint:gosec // A batch has at most maxBatch bytes, or one event.
func encode(events []*transport.Event, chosen []int, size int, mapping *template.Mapping) []byte {
	data := make([]byte, headerEnd, headerEnd+size+size/8)
	headers := make([]cloudevents.Header, 0, 16)
	for offset, i := range chosen {
		e := events[i]
		headers = mapping.AppendHeaders(cloudevents.Kafka.Append(headers[:0], e), e)
		length := 2 + kbin.VarintLen(int32(offset)) + sized(len(e.Key)) + sized(len(e.Payload)) + kbin.VarintLen(int32(len(headers)))
		for _, h := range headers {
			length += sized(len(h.Name)) + sized(len(h.Value))
		}
		// The two zeros are the attributes and the difference in time.
		data = kbin.AppendVarint(append(kbin.AppendVarint(data, int32(length)), 0, 0), int32(offset))
		if e.Key == "" {
			data = kbin.AppendVarint(data, -1)
		} else {
			data = kbin.AppendVarintString(data, e.Key)
		}
		// An empty payload is not null, which would delete the key from a compacted topic.
		data = append(kbin.AppendVarint(data, int32(len(e.Payload))), e.Payload...)
		data = kbin.AppendVarint(data, int32(len(headers)))
		for _, h := range headers {
			data = kbin.AppendVarintString(kbin.AppendVarintString(data, h.Name), h.Value)
		}
	}
	now := time.Now().UnixMilli()
	header := kmsg.RecordBatch{
		Length: int32(len(data) - lengthEnd), PartitionLeaderEpoch: -1, Magic: 2,
		LastOffsetDelta: int32(len(chosen) - 1), NumRecords: int32(len(chosen)), FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	header.AppendTo(data[:0])
	binary.BigEndian.PutUint32(data[crcEnd-4:], crc32.Checksum(data[crcEnd:], castagnoli))
	return data
}

// sized is the length of n bytes with their length before them.
func sized(n int) int { return kbin.VarintLen(int32(n)) + n } //nolint:gosec // A payload is far below 2 GiB.
