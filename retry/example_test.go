package retry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/handoff/handoff/retry"
)

func ExampleDo() {
	policy := retry.Policy{
		Backoff: retry.Backoff{Initial: time.Millisecond},
		OnRetry: func(attempt int, err error, _ time.Duration) { fmt.Println("attempt", attempt, "failed:", err) },
	}
	answers := []error{errors.New("busy"), retry.Reject(errors.New("card declined"))}
	err := retry.Do(context.Background(), policy, func(context.Context) error {
		answer := answers[0]
		answers = answers[1:]
		return answer
	})
	fmt.Println(err)
	// Output:
	// attempt 1 failed: busy
	// card declined
}

func ExampleTransport() {
	// This server fails the first time that it sees a key.
	var seen sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Idempotency-Key")
		if _, again := seen.LoadOrStore(key, true); !again {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Idempotency-Key", key)
		w.WriteHeader(http.StatusCreated)
	}))
	defer server.Close()

	client := &http.Client{Transport: &retry.Transport{Policy: retry.Policy{Backoff: retry.Backoff{Initial: time.Millisecond}}}}
	response, err := client.Post(server.URL, "application/json", strings.NewReader(`{"item":"tea"}`))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 201 Created
}
