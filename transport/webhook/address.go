package webhook

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/handoff/handoff/internal/template"
	"github.com/handoff/handoff/transport"
)

// An address is a URL whose path and query are templates. Its scheme and host are not.
type address struct {
	origin      string
	path, query template.Template
}

// parseAddress takes a URL as it was written and as it parses.
func parseAddress(raw string, u *url.URL) (a address, err error) {
	a.origin = (&url.URL{Scheme: u.Scheme, Host: u.Host}).String()
	_, raw, _ = strings.Cut(raw, "://")
	raw, _, _ = strings.Cut(raw, "#")
	raw, _, _ = strings.Cut(raw, "?")
	if a.path, err = template.Parse(raw[strings.IndexByte(raw+"/", '/'):]); err == nil {
		a.query, err = template.Parse(u.RawQuery)
	}
	if err != nil {
		return a, fmt.Errorf("in the URL, %w", err)
	}
	return a, nil
}

var (
	// notInPath is what makes net/url encode a path anew, which would turn a value's %2F into a slash.
	notInPath = regexp.MustCompile(`[^-A-Za-z0-9._~!$&'()*+,;=:@/%]`)

	errSegment = errors.New(`a value for the URL's path is empty, or is or holds "." or ".." as a segment; put it into the query or a header`)
)

func escapeURL(_ template.Field, value string) string {
	return strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

func (a address) of(e *transport.Event) (_ string, err error) {
	filled := false
	path := a.path.Expand(e, func(field template.Field, value string) string {
		if filled = true; value == "" {
			err = errSegment
		}
		return escapeURL(field, value)
	})
	if filled && climbs(path) {
		err = errSegment
	}
	whole := a.origin + notInPath.ReplaceAllStringFunc(path, url.PathEscape)
	if len(a.query) > 0 {
		whole += "?" + a.query.Expand(e, escapeURL)
	}
	return whole, err
}

// climbs reports a dot segment as any server may find one: some decode a path before they resolve it.
func climbs(path string) bool {
	decoded, _ := url.PathUnescape(path)
	segments := strings.FieldsFunc(decoded, func(r rune) bool { return r == '/' || r == '\\' || r == ';' })
	return slices.Contains(segments, "..") || slices.Contains(segments, ".")
}
