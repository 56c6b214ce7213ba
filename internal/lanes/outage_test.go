package lanes

import (
	"errors"
	"strconv"
	"testing"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/retry"
	"github.com/handoff/handoff/transport"
)

func TestKeysThatSitOutDoNotHoldTheirTopicAgain(t *testing.T) {
	const down = 50
	room := Budget{Count: 1000, Bytes: 1000}
	table := New(Policy{Limits: transport.Limits{Sends: 1, Events: 1, PerKey: 1}, MaxAttempts: 1, Log: room, Parked: room}, down)
	for i := range int64(down) {
		table.Load([]*Item{{Event: event.Event{Topic: "t", Key: strconv.FormatInt(i, 10)}, Turn: i + 1}}, true, 0)
	}
	table.Admit(&Item{Event: event.Event{Topic: "t", Key: "healthy"}}, false, 0)
	for batch := table.Next(0); len(batch) > 0; batch = table.Next(0) {
		var err error
		if batch[0].Key != "healthy" {
			err = retry.PartlyDown(errors.New("no leader"))
		}
		table.Report(batch[0], err, 0)
	}
	save := table.BeginSave(true)
	if save.Confirmed != 1 || len(save.Changes) != down {
		t.Fatalf("without any wait, %d events are confirmed and %d parked again", save.Confirmed, len(save.Changes))
	}
	for _, change := range save.Changes {
		if change.State != Retrying || change.Attempts != 0 || change.Wait == 0 {
			t.Fatalf("parked as %+v", change)
		}
	}
}
