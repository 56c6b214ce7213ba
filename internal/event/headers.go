package event

import (
	"maps"
	"strings"
)

// Header returns the value of e's header of this name, in any letter case, and whether it has one.
func Header(e *Event, name string) (string, bool) {
	for own, value := range e.Headers {
		if strings.EqualFold(own, name) {
			return value, true
		}
	}
	return "", false
}

// OfferHeaders gives e a new map with the offered headers beside its own, unless that would make it invalid.
// They belong together, so an event that has one of them gets none.
func OfferHeaders(e *Event, offered map[string]string) {
	if len(offered) == 0 {
		return
	}
	all := maps.Clone(offered)
	maps.Copy(all, e.Headers)
	// Validation also refuses a name that comes twice in different letter case.
	if len(all) == len(offered)+len(e.Headers) && validateHeaders(all) == nil {
		e.Headers = all
	}
}
