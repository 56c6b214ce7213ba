package console

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/event"
	"github.com/handoff/handoff/internal/problem"
)

const (
	maxBody  = 256 << 10
	maxValue = 4 << 10
	// mostRows bounds a list, and the ids in one decision.
	mostRows    = 500
	defaultRows = 50
)

// params are what the address and the body give, together.
type params struct{ url.Values }

// readParams takes only the names in allowed, since a misspelt filter would widen a change.
func readParams(x *exchange, allowed string) (params, error) {
	values, err := url.ParseQuery(x.r.URL.RawQuery)
	if err != nil {
		return params{}, errors.New("the address has a broken query; percent-encode its values")
	}
	if x.r.Method == http.MethodPost {
		if err := readBody(x, values); err != nil {
			return params{}, err
		}
	}
	names := strings.Fields(allowed)
	for name, given := range values {
		switch {
		case !slices.Contains(names, name) && (x.api || x.r.Method == http.MethodPost):
			return params{}, fmt.Errorf("there is no parameter %.40q here, only [%s]", name, allowed)
		case x.api && x.r.Method == http.MethodPost && name != "id" && given[0] == "":
			return params{}, fmt.Errorf("%.40q is empty; leave it out if it is not meant to narrow anything", name)
		case len(given) > mostRows || len(given) > 1 && name != "id":
			return params{}, fmt.Errorf("%.40q is given too often", name)
		case slices.ContainsFunc(given, func(v string) bool { return len(v) > maxValue || !event.IsText(v) }):
			return params{}, fmt.Errorf("%.40q is too long or not text", name)
		}
	}
	return params{values}, nil
}

// readBody adds a form or a JSON object to values.
func readBody(x *exchange, values url.Values) error {
	body, failure := problem.ReadBody(x.w, x.r, maxBody, readTimeout)
	if failure != nil {
		return &refusal{failure.Status, failure.Code, failure.Detail}
	}
	if kind, _, _ := mime.ParseMediaType(x.r.Header.Get("Content-Type")); kind == "application/json" && len(body) > 0 {
		return readJSON(body, values)
	}
	form, err := url.ParseQuery(string(body))
	if err != nil {
		return errors.New("the body is not a form; for JSON, send Content-Type: application/json")
	}
	for name, given := range form {
		values[name] = append(values[name], given...)
	}
	return nil
}

func readJSON(body []byte, values url.Values) error {
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if decoder.Decode(&object) != nil || decoder.More() {
		return errors.New("the body is not one JSON object")
	}
	for name, value := range object {
		list, _ := value.([]any)
		if len(list) == 0 {
			list = []any{value}
		}
		for _, item := range list {
			switch item.(type) {
			case string, bool, json.Number:
				values.Add(name, fmt.Sprint(item))
			default:
				return fmt.Errorf("%.40q must be a string, a number, true or false, or a list with some of those", name)
			}
		}
	}
	return nil
}

func (p params) flag(name string) bool { return p.Get(name) == "true" }

func (p params) limit() (int, error) {
	if !p.Has("limit") {
		return defaultRows, nil
	}
	n, err := strconv.Atoi(p.Get("limit"))
	if err != nil || n < 1 || n > mostRows {
		return 0, fmt.Errorf("limit: give a number from 1 to %d", mostRows)
	}
	return n, nil
}

func (p params) time(name string) (time.Time, error) {
	if !p.Has(name) {
		return time.Time{}, nil
	}
	at, err := time.Parse(time.RFC3339, p.Get(name))
	if err != nil {
		return at, fmt.Errorf("%s: give a time such as 2030-01-31T18:00:00Z", name)
	}
	return at, nil
}

// link returns the address of a page with some of these parameters.
func (p params) link(page string, names ...string) string {
	kept := url.Values{}
	for _, name := range names {
		kept[name] = p.Values[name]
	}
	return strings.TrimSuffix(page+"?"+kept.Encode(), "?")
}

// link returns the address of a page with the pairs of a name and a value that is not empty.
// Users' text goes only in the query, where no browser or proxy takes it for a path.
func link(page string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			query.Add(pair[0], pair[1])
		}
	}
	return strings.TrimSuffix(page+"?"+query.Encode(), "?")
}
