package shop

import (
	"cmp"
	"net/http"
)

// userOf names the caller: by the X-User header, else by the cookie "user", else "demo".
// It takes their word for it. A real shop returns the id of the user whom it has authenticated.
func userOf(r *http.Request) string {
	var fromCookie string
	if cookie, err := r.Cookie("user"); err == nil {
		fromCookie = cookie.Value
	}
	return cmp.Or(r.Header.Get("X-User"), fromCookie, "demo")
}
