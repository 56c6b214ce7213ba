package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/handoff/handoff/internal/store"
)

// An EraseRequest is what a person typed.
type EraseRequest struct {
	// Key and Topic are compared byte for byte. Without a topic, the key is erased in all.
	Key, Topic string
	// Force gives up the key's undelivered events.
	Force bool
}

// ErrUndelivered is wrapped by the refusal of an erasure that is not forced.
var ErrUndelivered = errors.New("nothing was erased, since the key has undelivered events")

// An Erasure is what is erased under a key, and what is not.
type Erasure struct {
	*store.ErasePlan
	// Tables are adopted. Their rows are the application's, and are not erased.
	Tables []string `json:"adopted_tables"`
	// Done is false for a dry run.
	Done bool `json:"done"`
}

// PlanErase is the dry run of [Erase]. It reads the whole log, and reports undelivered events without refusing them.
func PlanErase(ctx context.Context, s *store.Store, request EraseRequest) (erasure Erasure, err error) {
	if request.Key == "" {
		return erasure, errors.New("name the key to erase")
	}
	if err := errors.Join(checkName("key", request.Key), checkName("topic", request.Topic)); err != nil {
		return erasure, err
	}
	reports, err := s.TableReports(ctx)
	if err != nil {
		return erasure, err
	}
	erasure.Tables = []string{}
	for _, report := range reports {
		erasure.Tables = append(erasure.Tables, report.Table.Name)
	}
	erasure.ErasePlan, err = s.PlanErase(ctx, request.Topic, request.Key)
	return erasure, err
}

// Erase blanks what is stored under a key. With [ErrUndelivered] it has changed nothing, and returns the plan.
// It can take as long as a relay's lease, since it waits for the relays that have the events in memory.
func Erase(ctx context.Context, s *store.Store, request EraseRequest) (Erasure, error) {
	erasure, err := PlanErase(ctx, s, request)
	if err != nil {
		return erasure, err
	}
	if len(erasure.Undelivered) > 0 && !request.Force {
		return erasure, fmt.Errorf("%w: %s; let them be delivered, or give them up for good by forcing the erasure", ErrUndelivered, erasure.undelivered())
	}
	if err := s.Erase(ctx, erasure.ErasePlan); err != nil {
		return erasure, fmt.Errorf("the erasure is incomplete, so run it again: %w", err)
	}
	erasure.Done = true
	return erasure, nil
}

func (e Erasure) undelivered() string {
	return strings.Replace(mostFirst(e.Undelivered, false), store.Unrouted, "taken by no route", 1)
}

// Sentences says what is erased and what is not. They quote users' text as it is.
func (e Erasure) Sentences() []string {
	verb, givenUp := "To erase", "Undelivered, and given up only if the erasure is forced"
	if e.Done {
		verb, givenUp = "Erased", "Given up undelivered"
	}
	sentences := []string{fmt.Sprintf("%s: %s in the log, %s, %s and %s.", verb, Count(e.Events, "event", "events"),
		Count(e.Copies, "parked copy", "parked copies"), Count(e.Errors, "past error", "past errors"),
		Count(e.Responses, "stored response", "stored responses"))}
	if e.Events+e.Copies+e.Errors+e.Responses == 0 {
		sentences[0] = fmt.Sprintf("There is nothing to erase under the key %q.", e.Key)
	}
	if e.AlreadyErased > 0 {
		sentences = append(sentences, "Erased before: "+Count(e.AlreadyErased, "event", "events")+".")
	}
	if len(e.Undelivered) > 0 {
		sentences = append(sentences, givenUp+": "+e.undelivered()+".")
	}
	if e.Caused > 0 {
		keys := make([]string, len(e.CausedKeys))
		for i, other := range e.CausedKeys {
			keys[i] = fmt.Sprintf("key %q in topic %q", other.Key, other.Topic)
		}
		sentences = append(sentences, fmt.Sprintf("Not erased: %s that these caused under other keys, such as %s.",
			Count(e.Caused, "event", "events"), strings.Join(keys, ", ")))
	}
	if len(e.Tables) > 0 {
		sentences = append(sentences, "Not erased: the rows of the adopted "+strings.Join(e.Tables, ", ")+". Those that are pending will still be sent.")
	}
	return sentences
}
