package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/handoff/handoff/internal/smallfile"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/transport"
)

// An expanded is text in which the file may write ${VARIABLE} and ${file:PATH}. $${ stands for ${.
type expanded string

var reference = regexp.MustCompile(`\$?\$\{[^}]*\}`)

func (e *expanded) UnmarshalYAML(node *yaml.Node) error {
	text, err := expand(node.Value)
	if *e = expanded(text); err != nil {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	return nil
}

func expand(text string) (_ string, err error) {
	text = reference.ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		value, failure := resolve(match[2 : len(match)-1])
		err = cmp.Or(err, failure)
		return value
	})
	return text, err
}

// A secret is like an expanded, but is kept as it was written, so that its files are read each time it is used.
type secret string

// literally returns the secret that stands for text, as from a flag.
func literally(text string) secret {
	return secret(reference.ReplaceAllString(text, "$$$0"))
}

func (s *secret) UnmarshalYAML(node *yaml.Node) error {
	*s = secret(node.Value)
	return new(expanded).UnmarshalYAML(node)
}

func (s secret) read() (string, error) { return expand(string(s)) }

func (s secret) rotates() bool { return strings.Contains(string(s), "${file:") }

var throughLogin = regexp.MustCompile(`^[^/]*//[^/?#]*@`)

// login returns the present user and password of a secret that is a URL.
func (s secret) login() (*url.Userinfo, error) {
	to, err := s.read()
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(throughLogin.FindString(strings.TrimSpace(to)) + "host")
	if err != nil || u.User == nil {
		return nil, errors.New("the URL no longer has a user and password; percent-encode special characters in them")
	}
	return u.User, nil
}

func (s secret) loginRotates() bool {
	_, err := s.login()
	return err == nil && s.rotates()
}

// source is nil for a secret that is not given.
func (s secret) source() transport.Secret {
	if s == "" {
		return nil
	}
	return s.read
}

// resolve refuses an empty value, which would silently turn off a signature or pick the default database.
func resolve(name string) (string, error) {
	path, isFile := strings.CutPrefix(name, "file:")
	if !isFile {
		if value := os.Getenv(name); value != "" {
			return value, nil
		}
		return "", fmt.Errorf("the variable %s is not set", name)
	}
	data, err := smallfile.Read(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	value := strings.TrimSpace(string(data))
	if err == nil && value == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return value, err
}

// A oneOrMore is a list that may be written as a single value.
type oneOrMore[T ~string] []T

type (
	list    = oneOrMore[expanded]
	secrets = oneOrMore[secret]
)

func (l *oneOrMore[T]) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*l = make([]T, 1)
		return node.Decode(&(*l)[0])
	}
	return node.Decode((*[]T)(l))
}

func listOf(texts []string) list { return convert[expanded](texts) }

func (l oneOrMore[T]) strings() []string { return convert[string](l) }

func convert[To, From ~string](from []From) []To {
	var to []To
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}

type mapping map[string]expanded

func (m mapping) strings() map[string]string {
	plain := make(map[string]string, len(m))
	for name, value := range m {
		plain[name] = string(value)
	}
	return plain
}

// unmarshalText fills a value that flags also take.
func unmarshalText(node *yaml.Node, unmarshal func([]byte) error) error {
	var text expanded
	if err := text.UnmarshalYAML(node); err != nil {
		return err
	}
	if err := unmarshal([]byte(text)); err != nil {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	return nil
}

// A duration is also a number of days, such as 7d.
type duration time.Duration

func (d *duration) UnmarshalYAML(node *yaml.Node) error { return unmarshalText(node, d.UnmarshalText) }

func (d *duration) UnmarshalText(text []byte) error {
	plain := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	if days, err := strconv.ParseFloat(strings.TrimSuffix(plain, "d"), 64); err == nil && strings.HasSuffix(plain, "d") {
		plain = fmt.Sprintf("%fh", 24*days)
	}
	parsed, err := time.ParseDuration(plain)
	if err != nil || parsed <= 0 {
		return errors.New("expected a duration above zero, with its unit, such as 500ms, 30s, 12h or 7d")
	}
	*d = duration(parsed)
	return nil
}

// A retention is a duration or "forever".
type retention duration

func (r *retention) UnmarshalYAML(node *yaml.Node) error { return unmarshalText(node, r.UnmarshalText) }

func (r *retention) UnmarshalText(text []byte) error {
	if strings.EqualFold(strings.TrimSpace(string(text)), "forever") {
		*r = retention(relay.Forever)
		return nil
	}
	return (*duration)(r).UnmarshalText(text)
}

// A size is a number of bytes, such as 512KiB.
type size int

func (s *size) UnmarshalYAML(node *yaml.Node) error { return unmarshalText(node, s.UnmarshalText) }

func (s *size) UnmarshalText(text []byte) error {
	parsed, err := humanize.ParseBytes(string(text))
	if err != nil || parsed == 0 || parsed > 256<<20 || strings.Contains(string(text), ",") {
		return errors.New("expected a size such as 512KiB or 4MiB, at most 256MiB")
	}
	*s = size(parsed)
	return nil
}
