package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/handoff/handoff/retry"
)

// A script answers each attempt with its next line, and repeats the last. A line is "hang", "refuse", or
// a status code and any of the words below.
type script struct {
	lines []string
	sent  map[string]int
	calls int
	open  int
}

func (s *script) Close() error { s.open--; return nil }

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	sent, _ := io.ReadAll(r.Body)
	key := r.Header.Get("Idempotency-Key")
	s.sent[key+" "+string(sent)]++
	words := strings.Fields(s.lines[min(s.calls, len(s.lines)-1)])
	s.calls++
	switch words[0] {
	case "hang":
		return nil, hang(r.Context())
	case "refuse":
		return nil, errBoom
	}
	header, body := http.Header{"Location": {"/login"}}, io.Reader(strings.NewReader("answer"))
	for _, word := range words[1:] {
		switch word {
		case "echo":
			header.Set("Idempotency-Key", strconv.Quote(key))
		case "other-echo":
			header.Set("Idempotency-Key", "other")
		case "later":
			header.Set("Retry-After", "60")
		case "replayed":
			header.Set("Idempotent-Replayed", "true")
		case "torn":
			body = iotest.ErrReader(io.ErrUnexpectedEOF)
		default:
			body = strings.NewReader(`{"code":"` + word + `"}`)
		}
	}
	code, err := strconv.Atoi(words[0])
	s.open++
	return &http.Response{StatusCode: code, Header: header, Body: struct {
		io.Reader
		io.Closer
	}{body, s}}, err
}

func TestTransportFollowsTheProtocol(t *testing.T) {
	const unconfirmed = 0
	for _, test := range []struct {
		method, script string
		status, calls  int
	}{
		{"POST", "201 echo", 201, 1},
		{"POST", "409 echo", 409, 1},
		{"POST", "412 echo", 412, 1},
		{"POST", "403 echo", 403, 1},
		{"POST", "409 echo later replayed", 409, 1},
		{"POST", "400 key-missing", 400, 1},
		{"POST", "422 key-reused", 422, 1},
		{"POST", "401", 401, 1},
		{"POST", "hang, 409 later, 403, 201 echo replayed", 201, 4},
		{"PUT", "408, 425, 429 echo, 500 echo, 200 echo", 200, 5},
		{"DELETE", "refuse, 200 echo torn, 511, 204 echo", 204, 4},
		{"POST", "503", 503, 5},
		{"POST", "404", 404, 3},
		{"POST", "200", unconfirmed, 5},
		{"POST", "200 other-echo", unconfirmed, 5},
		{"POST", "302", unconfirmed, 5},
		{"POST", "403, hang", unconfirmed, 5},
		{"GET", "503, refuse, 200", 200, 3},
		{"GET", "404", 404, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &script{lines: strings.Split(test.script, ", "), sent: map[string]int{}}
			request, _ := http.NewRequest(test.method, "http://localhost/orders", iotest.OneByteReader(strings.NewReader("tea")))
			status, key, start := unconfirmed, "", time.Now()
			response, err := (&http.Client{Transport: &retry.Transport{Base: server}}).Do(request)
			if failure, ok := errors.AsType[*retry.UnconfirmedError](err); ok {
				key = failure.Key
			} else if err != nil {
				t.Fatalf("%+v: %v", test, err)
			} else {
				if body, err := io.ReadAll(response.Body); len(body) == 0 || err != nil {
					t.Errorf("%+v: the body is %q, %v", test, body, err)
				}
				_ = response.Body.Close()
				status, key = response.StatusCode, response.Request.Header.Get("Idempotency-Key")
			}
			if status != test.status || server.calls != test.calls || server.sent[key+" tea"] != test.calls || server.open != 0 {
				t.Errorf("%+v: status %d, sent %v, %d bodies left open", test, status, server.sent, server.open)
			}
			if (key == "") != (test.method == http.MethodGet) || len(request.Header) != 0 {
				t.Errorf("%+v: the key is %q, and the caller's request has %v", test, key, request.Header)
			}
			if strings.Contains(test.script, "later,") && time.Since(start) < 90*time.Second {
				t.Errorf("%+v: Retry-After was not honoured", test)
			}
		})
	}
}

func post(ctx context.Context, transport *retry.Transport, url string, body io.Reader) (string, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, body)
	request.Header.Set("Idempotency-Key", "mine")
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return string(answer), err
}

func TestConfirmReplacesTheEcho(t *testing.T) {
	server := &script{lines: []string{"200"}, sent: map[string]int{}}
	transport := &retry.Transport{Base: server, Confirm: func(*http.Response) bool { return true }}
	if _, err := post(t.Context(), transport, "http://localhost", nil); err != nil || server.sent["mine "] != 1 {
		t.Errorf("sent %v, %v", server.sent, err)
	}
}

func TestCancelledRequestKeepsItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		server := &script{lines: []string{"503 later"}, sent: map[string]int{}}
		_, err := post(ctx, &retry.Transport{Base: server}, "http://localhost", nil)
		failure, ok := errors.AsType[*retry.UnconfirmedError](err)
		if !ok || failure.Key != "mine" || !errors.Is(err, context.Canceled) || server.calls != 1 || server.open != 0 {
			t.Errorf("%v after %+v", err, server)
		}
	})
}

func TestBadBodyIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled, _ := io.Pipe()
		for want, body := range map[string]io.Reader{"MaxBody": strings.NewReader("12345"), "boom": iotest.ErrReader(errBoom), "deadline": stalled} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			server := &script{}
			_, err := post(ctx, &retry.Transport{Base: server, MaxBody: 4}, "http://localhost", body)
			cancel()
			if err == nil || !strings.Contains(err.Error(), want) || server.calls != 0 {
				t.Errorf("%s: %v after %d calls", want, err, server.calls)
			}
		}
	})
}

func TestLostAnswerMakesOneEffectOverRealHTTP(t *testing.T) {
	var effects sync.Map
	long := strings.Repeat("x", 3<<20) // Most of it is read after the attempt has ended.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		key := r.Header.Get("Idempotency-Key")
		stored, replay := effects.LoadOrStore(key, string(body))
		if !replay {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Idempotency-Key", key)
		fmt.Fprint(w, stored, string(body), long)
	}))
	defer server.Close()
	transport := &retry.Transport{Base: server.Client().Transport, Policy: retry.Policy{Backoff: retry.Backoff{Initial: time.Millisecond}}}
	if answer, err := post(t.Context(), transport, server.URL, strings.NewReader("tea")); err != nil || answer != "teatea"+long {
		t.Errorf("got %d bytes, %v", len(answer), err)
	}
}
