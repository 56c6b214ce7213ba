package admin

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Sentences says what the replay duplicates and what it leaves out. They quote users' text as it is.
func (p ReplayPlan) Sentences() []string {
	sentences := []string{fmt.Sprintf("Route %s has no such event to send again.", p.Route)}
	if p.Events > 0 {
		keys := Count(p.Keys, "key", "keys")
		if p.MoreKeys {
			keys = "over " + keys
		}
		sentences = []string{
			fmt.Sprintf("The replay sends %s of %s to %s, enqueued from %s to %s.", Count(p.Events, "event", "events"), keys,
				p.Destination, p.Oldest.Format(time.RFC3339), p.Newest.Format(time.RFC3339)),
			"Topics: " + mostFirst(p.Topics, p.MoreTopics) + ".",
			fmt.Sprintf("Duplicates: %d, which route %s has delivered before. They keep their ids.", p.Duplicates, p.Route),
		}
	}
	add := func(given bool, format string, args ...any) {
		if given {
			sentences = append(sentences, fmt.Sprintf(format, args...))
		}
	}
	add(p.BeforeStart > 0, "Perhaps new to the destination: %d, from before the point at which the route started or was last moved.", p.BeforeStart)
	add(p.LeftOut.NotReached > 0, "Left out: %d that the route has not reached, and will deliver itself.", p.LeftOut.NotReached)
	add(p.LeftOut.Parked > 0, "Left out: %d parked, dead or delayed on the route.", p.LeftOut.Parked)
	add(p.LeftOut.Skipped > 0, "Left out: %d skipped.", p.LeftOut.Skipped)
	add(p.LeftOut.Erased > 0, "Left out: %d erased.", p.LeftOut.Erased)
	add(p.Trimmed, "Retention has deleted older events, which the time range may cover. The log begins at %s.", p.RetainedSince.Format(time.RFC3339))
	if p.Rate > 0 {
		const longest = 1e9 // Seconds that still fit a Duration.
		add(p.Events > 0, "At %g a second it takes at least %s.", p.Rate, Age(time.Duration(min(float64(p.Events)/p.Rate, longest))*time.Second))
	}
	return sentences
}

// mostFirst lists the names with the highest counts. more says that there are others in any case.
func mostFirst(counts map[string]int64, more bool) string {
	const most = 10
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	var parts []string
	for _, name := range names[:min(len(names), most)] {
		parts = append(parts, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	if more || len(names) > most {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, ", ")
}
