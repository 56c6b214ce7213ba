package send

import (
	"testing"
	"time"
)

func FuzzSlotIsPastAndStable(f *testing.F) {
	for _, seed := range []string{"0 18 * * *", "*/5 * * * 5-7", "@daily", "@every 1h", "0 0 30 2 *", "0 0 29 2 *", "TZ=UTC", "CRON_TZ=Asia/Seoul 0 0 * * *", ", * * * *"} {
		f.Add(seed, uint32(1_900_000_000))
	}
	f.Fuzz(func(t *testing.T, schedule string, seconds uint32) {
		now := time.Unix(int64(seconds), 0).UTC()
		slot, err := Slot(schedule, now)
		if err != nil {
			return
		}
		if again, err := Slot(schedule, slot); err != nil || slot.After(now) || !again.Equal(slot) {
			t.Errorf("at %v the slot is %v, and then it is %v, %v", now, slot, again, err)
		}
	})
}

func FuzzBodyMatchesItself(f *testing.F) {
	for _, field := range []string{"a", "set:$.b[*]", "prefix:a=$['a']", "b[?@>1]", "x:a", "["} {
		f.Add([]byte(`{"a":"tea","b":[1.0,2e400,-0.0,12345678901234567890]}`), field)
	}
	f.Add([]byte("a=1&a=%FF&b"), "a")
	f.Add([]byte("\ufeff{\n"), "a")
	f.Fuzz(func(t *testing.T, body []byte, text string) {
		sent, err := parseBody(guessType(body), body)
		if err != nil {
			return
		}
		fields, err := parseFields([]string{text}, sent)
		if err != nil {
			return
		}
		for _, m := range mismatches(fields, sent) {
			if fieldSyntax.FindStringSubmatch(text)[3] == "" {
				t.Errorf("the body differs from itself: %+v", m)
			}
		}
	})
}
