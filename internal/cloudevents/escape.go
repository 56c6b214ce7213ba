package cloudevents

import (
	"net/url"
	"strings"
	"unicode/utf8"
)

// Escape percent-encodes what CloudEvents asks for in an attribute: space, '"', '%' and every byte
// outside printable ASCII.
func Escape(s string) string { return escape(s, false) }

// EscapeText also keeps quotes and inner spaces, so that most values reach a reader that decodes nothing
// unchanged. Transports trim outer spaces.
func EscapeText(s string) string { return escape(s, true) }

func escape(s string, text bool) string {
	const hex = "0123456789ABCDEF"
	var out []byte
	start := 0
	for i := range len(s) {
		c := s[i]
		if c > ' ' && c <= '~' && c != '%' && (c != '"' || text) || text && c == ' ' && i > 0 && i < len(s)-1 {
			continue
		}
		out = append(append(out, s[start:i]...), '%', hex[c>>4], hex[c&15])
		start = i + 1
	}
	if out == nil {
		return s
	}
	return string(append(out, s[start:]...))
}

// Unescape undoes any percent-encoding. A value that is not percent-encoded text, such as "100%" from a
// sender that encodes nothing, stays as it is.
func Unescape(s string) string {
	if decoded, err := url.PathUnescape(s); err == nil && utf8.ValidString(decoded) {
		return decoded
	}
	return s
}

// unquote undoes an HTTP quoted string, which older versions of CloudEvents allowed around an attribute.
func unquote(s string) string {
	if len(s) < 2 || s[0] != '"' || s[len(s)-1] != '"' {
		return s
	}
	return quotedPairs.Replace(s[1 : len(s)-1])
}

var quotedPairs = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
