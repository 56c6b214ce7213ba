package console

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const sessionLife = 12 * time.Hour

var (
	errNoToken    = &refusal{http.StatusUnauthorized, "token-needed", "Send the console's token in the header Authorization: Bearer."}
	errWrongToken = &refusal{http.StatusUnauthorized, "token-wrong", "That is not the console's token."}
)

func (c *console) usesToken() bool { return c.Authenticate == nil && c.TokenSource != nil }

// admit returns who asks and from where, for the audit record.
func (c *console) admit(x *exchange) (actor string, err error) {
	switch {
	case c.Authenticate != nil:
		if actor = c.Authenticate(x.r); actor == "" {
			err = &refusal{http.StatusForbidden, "forbidden", "The application does not let you use this console. Sign in there first."}
		}
	case c.usesToken():
		actor, err = c.tokenHolder(x)
	case c.Loopback && isLocal(x.r):
		actor = "local user"
	default:
		err = &refusal{http.StatusForbidden, "no-token-set", "Without a token, the console serves only direct requests to a loopback address " +
			"that it listens on. Start it with HANDOFF_TOKEN, or in Go set Token, Authenticate or Loopback in console.Options."}
	}
	return fmt.Sprintf("%.150s (console, %s)", actor, origin(x.r)), err
}

// origin has the peer first, since anyone can write a forwarding header.
func origin(r *http.Request) string {
	from := hostOf(r.RemoteAddr)
	hops := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
	if client, err := netip.ParseAddr(strings.TrimSpace(hops[strings.LastIndex(hops, ",")+1:])); err == nil {
		from += " for " + client.WithZone("").String()
	}
	return from
}

func hostOf(address string) string { return (&url.URL{Host: address}).Hostname() }

func isLoopback(address string) bool {
	ip, err := netip.ParseAddr(hostOf(address))
	return err == nil && ip.IsLoopback()
}

func isLocal(r *http.Request) bool {
	for name := range r.Header {
		if name == "Forwarded" || name == "Via" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-") {
			return false
		}
	}
	// A site can point any other name at this machine. And nginx may show itself by nothing but HTTP/1.0.
	named := isLoopback(r.Host) || strings.EqualFold(hostOf(r.Host), "localhost")
	return named && isLoopback(r.RemoteAddr) && r.ProtoAtLeast(1, 1)
}

// A token signs sessions, so they hold on every process that has it, and end when it changes.
type token string

func (c *console) token() (token, error) {
	text, err := c.TokenSource()
	if text = strings.TrimSpace(text); err == nil && len(text) < MinTokenLength {
		err = fmt.Errorf("it has fewer than %d characters", MinTokenLength)
	}
	if err != nil {
		c.Logger.Error("console: the token is unusable", "error", err)
		return "", &refusal{http.StatusServiceUnavailable, "token-unusable", "The console's token is too short or cannot be read. The log says which."}
	}
	return token(text), nil
}

// is compares digests, so that the time taken does not tell the length either.
func (t token) is(given string) bool {
	a, b := sha256.Sum256([]byte(t)), sha256.Sum256([]byte(strings.TrimSpace(given)))
	return hmac.Equal(a[:], b[:])
}

func (t token) session(ends, name string) string {
	claims := ends + "." + base64.RawURLEncoding.EncodeToString([]byte(name))
	mac := hmac.New(sha256.New, []byte(t))
	mac.Write([]byte("handoff console session " + claims))
	return claims + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// nameIn returns the name in a session that the token has signed and that has not ended.
func (t token) nameIn(session string) (string, bool) {
	ends, rest, _ := strings.Cut(session, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	// What does not parse has no signature either.
	name, _ := base64.RawURLEncoding.DecodeString(encoded)
	unix, _ := strconv.ParseInt(ends, 10, 64)
	return string(name), hmac.Equal([]byte(session), []byte(t.session(ends, string(name)))) && time.Now().Unix() < unix
}

// cookieName has the port, since browsers keep one set of cookies for all ports of a host.
func cookieName(r *http.Request) string { return "handoff-console" + (&url.URL{Host: r.Host}).Port() }

func (c *console) tokenHolder(x *exchange) (string, error) {
	t, err := c.token()
	if err != nil {
		return "", err
	}
	for _, cookie := range x.r.CookiesNamed(cookieName(x.r)) {
		if name, valid := t.nameIn(cookie.Value); valid {
			x.signedIn = true
			return strings.TrimSuffix("token: "+name, ": "), nil
		}
	}
	scheme, given, _ := strings.Cut(x.r.Header.Get("Authorization"), " ")
	switch {
	case !strings.EqualFold(scheme, "Bearer"):
		return "", errNoToken
	case !t.is(given):
		return "", errWrongToken
	}
	return "token", nil
}

// changeSession signs in or out. The cookie has no path, so the browser keeps it to where it sees the console.
func (c *console) changeSession(x *exchange) (err error) {
	r := x.r
	cookie := &http.Cookie{ //nolint:gosec // It cannot be Secure on plain HTTP.
		Name: cookieName(r), HttpOnly: true, SameSite: http.SameSiteLaxMode, MaxAge: -1,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:") || r.Header.Get("X-Forwarded-Proto") == "https",
	}
	if x.name == "sign-in" {
		r = r.Clone(r.Context())
		r.URL.RawQuery = "" // A token is never taken from an address.
		if x.params, err = readParams(&exchange{w: x.w, r: r}, "token name next"); err != nil {
			return err
		}
		t, err := c.token()
		if err != nil {
			return err
		}
		if !t.is(x.params.Get("token")) {
			c.Logger.Warn("console: a sign-in with the wrong token", "from", origin(r))
			return errWrongToken
		}
		ends := strconv.FormatInt(time.Now().Add(sessionLife).Unix(), 10)
		cookie.Value, cookie.MaxAge = t.session(ends, fmt.Sprintf("%.32s", strings.TrimSpace(x.params.Get("name")))), int(sessionLife.Seconds())
	}
	http.SetCookie(x.w, cookie)
	redirect(x.w, pageAddress(x.params.Get("next")))
	return nil
}

// pageAddress returns address if it is that of a page, and else the overview's.
func pageAddress(address string) string {
	name, query, _ := strings.Cut(address, "?")
	values, _ := url.ParseQuery(query)
	e := endpoints[http.MethodGet+" "+name]
	if e.page == "" || name == "overview" {
		return "./"
	}
	return params{values}.link(name, strings.Fields(e.params)...)
}
