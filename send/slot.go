package send

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// Sunday is also 7 in a crontab, and only 0 to the library.
var (
	untilSunday = regexp.MustCompile(`([0-6])-7(,|$)`)
	sunday      = regexp.MustCompile(`(^|,)7(,|$)`)
)

// Slot returns the latest time of a cron schedule that is not after now, by the wall clock of now's zone.
// The result is that reading of the wall clock, labelled UTC, and is meant for [Job.Slot].
//
// A time that daylight saving skips is due once the clock has passed it. One that comes twice is one slot.
func Slot(schedule string, now time.Time) (time.Time, error) {
	fields := strings.Fields(strings.ToLower(schedule))
	if len(fields) == 5 {
		fields[4] = sunday.ReplaceAllString(untilSunday.ReplaceAllString(fields[4], "$1-6,0$2"), "${1}0$2")
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil {
		return time.Time{}, fmt.Errorf(`the schedule %q is no cron expression like "0 18 * * *": %w`, schedule, err)
	}
	times, ok := parsed.(*cron.SpecSchedule)
	// The library takes a lone comma as no time at all, and would then search for years.
	if !ok || min(times.Minute, times.Hour, times.Dom, times.Month, times.Dow) == 0 {
		return time.Time{}, fmt.Errorf(`the schedule %q has no fixed times; write it like "0 18 * * *"`, schedule)
	}
	times.Location = time.UTC
	clock := wallClock(now)
	// After the clock went back, the slots that it had reached stay reached.
	if change, _ := now.ZoneBounds(); !change.IsZero() {
		if before := wallClock(change.Add(-time.Second)); before.After(clock) {
			clock = before
		}
	}
	for back := time.Minute; back < 9*365*24*time.Hour; back *= 2 {
		var slot time.Time
		for next := times.Next(clock.Add(-back)); !next.IsZero() && !next.After(clock); next = times.Next(next) {
			slot = next
		}
		if !slot.IsZero() {
			return slot, nil
		}
	}
	return time.Time{}, fmt.Errorf("the schedule %q names a day that never comes", schedule)
}

func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

var (
	placeholder = regexp.MustCompile(`\{[^{}"]*\}`)
	layouts     = map[string]string{"{date}": time.DateOnly, "{time}": "1504", "{year}": "2006", "{month}": "01", "{day}": "02"}
)

// Expand puts a slot into text, for {date} (2030-01-31), {time} (1800), {year}, {month} and {day}.
// Other placeholders stay, and with a zero slot these do too.
func Expand(text string, slot time.Time) string {
	if slot.IsZero() {
		return text
	}
	return placeholder.ReplaceAllStringFunc(text, func(name string) string { return cmp.Or(slot.Format(layouts[name]), name) })
}
