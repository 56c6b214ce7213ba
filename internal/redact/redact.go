// Package redact keeps secrets out of what Handoff logs and stores.
package redact

import (
	"net/url"
	"regexp"
	"strings"
)

// word matches a path segment that is surely no token. Many webhook URLs keep their secret in the path.
var word = regexp.MustCompile(`^([a-z]{0,16}([-_.][a-z]{1,16}){0,3}|v[0-9]{1,2})$`)

// URL returns u without user, query and fragment, and with every path segment masked that might be a token.
func URL(u *url.URL) string {
	segments := strings.Split(u.Path, "/")
	for i, segment := range segments {
		if !word.MatchString(segment) {
			segments[i] = "***"
		}
	}
	return u.Scheme + "://" + u.Host + strings.TrimSuffix(strings.Join(segments, "/"), "/")
}
