package shop

import (
	"cmp"
	"net/http"
)

// UserOf names the caller: by the X-User header, else "demo".
// It takes their word for it. A real shop returns the id of the user whom it has authenticated.
func UserOf(r *http.Request) string { return cmp.Or(r.Header.Get("X-User"), "demo") }

// login stands for the real one, which checks a password and starts a session.
func login(r *http.Request) (any, error) { return map[string]string{"user": UserOf(r)}, nil }
