package send

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
)

// MaxBody is the largest body of a request, in bytes.
const MaxBody = 8 << 20

const maxKey = 200

// A Job is a request that is to take effect once.
type Job struct {
	// Key names the request for good, and is sent as Idempotency-Key. It has up to 200 bytes.
	Key string
	// Slot fills the placeholders of [Expand] in the key and the URLs. See [Slot].
	Slot time.Time
	// Method is POST by default.
	Method string
	// URL may also hold {key}, and a JSONPath into the body such as {$.slug}. Its user and password, and query
	// parameters with names like token or api_key, are treated as Credentials.
	URL string
	// Header is stored only as far as it describes the content: Content-*, Accept*, If-*, Prefer, User-Agent
	// and *-Version. Any other header is treated as one of the Credentials.
	Header http.Header
	// Body is sent as it is. Without a Content-Type it is JSON if it starts with { or [, and otherwise a form.
	Body []byte
	// Credentials are never stored. Each is named by its header, or by a placeholder of the URLs such as {token}.
	Credentials map[string]Credential
	// Proof is how the result can be read back. Without one, the proof stored under the key applies.
	Proof Proof
	// Replace lets this job take the place of a request that was definitely rejected.
	Replace bool
}

// A Credential is a secret part of a request.
type Credential struct {
	// Value is called for each attempt. Its error must not hold the secret.
	Value func(context.Context) (string, error)
	// Source, if set, is stored so that a flush can hand it to [Options.Resolve]. It must not be secret.
	Source string
}

func fixed(value string) Credential {
	return Credential{Value: func(context.Context) (string, error) { return value, nil }}
}

// Validate returns what is wrong with the job, as [Sender.Send] would, without touching anything.
func (j Job) Validate() error {
	_, err := j.draft()
	return err
}

// A draft is a job split into what is stored and what is not.
type draft struct {
	record
	body        []byte
	credentials map[string]Credential
	login       string // from the request's URL
	replace     bool
}

var (
	plainHeader  = regexp.MustCompile(`^(Content-.*|Accept.*|If-.*|Prefer|User-Agent|.*-Version)$`)
	secretQuery  = regexp.MustCompile(`(?i)([?&])([\w.-]*(?:key|token|secret|password|passwd|pwd|auth|authorization|signature|sig|jwt|credentials?))=([^&{]+)`)
	addressParts = regexp.MustCompile(`(?i)^(https?://[^/?#]+)([^#]*)`)
)

func (j Job) draft() (*draft, error) {
	d := &draft{body: j.Body, credentials: map[string]Credential{}, replace: j.Replace}
	d.Format, d.Pattern, d.Key, d.State = format, j.Key, Expand(j.Key, j.Slot), Queued
	d.Request.Method = strings.ToUpper(cmp.Or(j.Method, http.MethodPost))
	switch {
	case strings.TrimSpace(d.Key) == "":
		return nil, errors.New("the key is missing; give one that names this request, such as daily-{date}")
	case len(d.Key) > maxKey || !utf8.ValidString(d.Key) || strings.ContainsFunc(d.Key, unicode.IsControl):
		return nil, fmt.Errorf("the key must be one line of at most %d bytes", maxKey)
	case placeholder.MatchString(d.Key):
		return nil, fmt.Errorf("the key has %s, which nothing fills; a slot fills {date}, {time}, {year}, {month} and {day}", placeholder.FindString(d.Key))
	case !httpguts.ValidHeaderFieldName(d.Request.Method):
		return nil, fmt.Errorf("%q is no HTTP method", j.Method)
	case len(j.Body) > MaxBody:
		return nil, errors.New("the body is larger than 8 MiB")
	}
	if err := d.takeHeaders(j); err != nil {
		return nil, err
	}
	sent, err := parseBody(d.Request.Header.Get("Content-Type"), j.Body)
	if err != nil {
		return nil, err
	}
	if err := d.takeAddresses(j, func(name string) (string, error) {
		if name == "{key}" {
			return d.Key, nil
		}
		return textAt(name[1:len(name)-1], sent)
	}); err != nil {
		return nil, err
	}
	if _, err := d.Proof.compile(sent); err != nil {
		return nil, err
	}
	d.Sources = map[string]string{}
	for name, credential := range d.credentials {
		d.Sources[name] = credential.Source
	}
	return d, nil
}

func (d *draft) takeHeaders(j Job) error {
	d.Request.Header = http.Header{}
	for name, values := range j.Header {
		name = http.CanonicalHeaderKey(name)
		value := strings.Join(values, ", ")
		if !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("the header %.40q holds a line break or another control character", name)
		}
		if strings.ContainsAny(value, "\u00a0\u200b\ufeff") {
			return fmt.Errorf("the header %.40q holds a no-break or invisible space, as from a paste; type it again", name)
		}
		if plainHeader.MatchString(name) {
			d.Request.Header.Set(name, value)
		} else {
			d.credentials[name] = fixed(value)
		}
	}
	for name, credential := range j.Credentials {
		if credential.Value == nil {
			return fmt.Errorf("the credential %.40q has no Value", name)
		}
		d.credentials[http.CanonicalHeaderKey(name)] = credential // A placeholder stays as it is.
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(d.credentials)), maps.Keys(d.Request.Header)) {
		switch {
		case name == keyHeader, name == "Content-Length", name == "Transfer-Encoding", name == "Accept-Encoding":
			return fmt.Errorf("the header %s is set for you; leave it out", name)
		case !httpguts.ValidHeaderFieldName(name) && !placeholder.MatchString(name):
			return errors.New(`a header's name is not valid; write a header as "Name: value"`)
		}
	}
	if len(j.Body) > 0 && d.Request.Header.Get("Content-Type") == "" {
		d.Request.Header.Set("Content-Type", guessType(j.Body))
	}
	return nil
}

// takeAddresses fills in what is known of the URLs, and moves their secrets to the credentials.
func (d *draft) takeAddresses(j Job, lookUp func(name string) (string, error)) (err error) {
	d.Proof = j.Proof
	if d.Request.URL, err = d.address("url", Expand(j.URL, j.Slot), lookUp); err != nil {
		return fmt.Errorf("the URL %w", err)
	}
	for _, read := range []struct {
		name  string
		url   *string
		later []string
	}{{"item", &d.Proof.Item, []string{"{id}"}}, {"list", &d.Proof.List, []string{"{page}", "{cursor}"}}} {
		if *read.url == "" {
			continue
		}
		if strings.HasPrefix(*read.url, "/") {
			*read.url = origin(d.Request.URL) + *read.url
		}
		if *read.url, err = d.address(read.name, Expand(*read.url, j.Slot), lookUp, read.later...); err != nil {
			return fmt.Errorf("the %s's URL %w", read.name, err)
		}
	}
	return nil
}

// address returns a URL as it is stored. Its errors continue a sentence, and never quote it.
func (d *draft) address(role, raw string, lookUp func(name string) (string, error), later ...string) (string, error) {
	malformed := errors.New("is not of the form http(s)://host/path; percent-encode special characters")
	parts := addressParts.FindStringSubmatch(strings.TrimSpace(raw))
	if parts == nil {
		return "", malformed
	}
	u, err := url.Parse(parts[1])
	if err != nil || u.Hostname() == "" {
		return "", malformed
	}
	if u.User != nil {
		password, _ := u.User.Password()
		login := "Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password))
		switch _, given := d.credentials["Authorization"]; {
		case role == "url" && given:
			return "", errors.New("has a user and password, and there is an Authorization header too; keep one")
		case role == "url":
			d.login, d.credentials["Authorization"] = login, fixed(login)
		case login != d.login || u.Scheme+"://"+strings.ToLower(u.Host) != origin(d.Request.URL):
			return "", errors.New("has a user and password of its own; only the request's URL takes them, and they go only to its server")
		}
	}
	rest := secretQuery.ReplaceAllStringFunc(parts[2], func(parameter string) string {
		name, value, _ := strings.Cut(parameter, "=")
		stand := "{" + role + "." + name[1:] + "}"
		for n := 2; d.credentials[stand].Value != nil; n++ {
			stand = fmt.Sprintf("{%s.%s.%d}", role, name[1:], n)
		}
		if plain, failure := url.QueryUnescape(value); failure == nil {
			value = plain
		}
		d.credentials[stand] = fixed(value)
		return name + "=" + stand
	})
	rest = placeholder.ReplaceAllStringFunc(rest, func(name string) string {
		if _, secret := d.credentials[name]; secret || slices.Contains(later, name) {
			return name
		}
		if name != "{key}" && !strings.HasPrefix(name, "{$") {
			err = fmt.Errorf("has %.40s, which nothing fills", name)
			return name
		}
		value, failure := lookUp(name)
		if failure != nil {
			err = fmt.Errorf("has %s, but in the body %w", name, failure)
		}
		return escape(value)
	})
	if _, failure := url.Parse(parts[1] + placeholder.ReplaceAllString(rest, "x")); failure != nil {
		return "", malformed
	}
	return u.Scheme + "://" + strings.ToLower(u.Host) + strings.ReplaceAll(rest, " ", "%20"), err
}

// escape makes a value fit for a path or a query.
func escape(value string) string { return strings.ReplaceAll(url.QueryEscape(value), "+", "%20") }

// origin returns the scheme and host of a URL.
func origin(address string) string {
	if parts := addressParts.FindStringSubmatch(address); parts != nil {
		return strings.ToLower(parts[1])
	}
	return ""
}
