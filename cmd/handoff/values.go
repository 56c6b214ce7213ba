package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/handoff/handoff/relay"
)

// An expanded is text in which the file may write ${VARIABLE} and ${file:PATH}. $${ stands for ${.
type expanded string

var reference = regexp.MustCompile(`\$?\$\{[^}]*\}`)

func (e *expanded) UnmarshalYAML(node *yaml.Node) (err error) {
	*e = expanded(reference.ReplaceAllStringFunc(node.Value, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		value, failure := resolve(match[2 : len(match)-1])
		if failure != nil {
			err = fmt.Errorf("line %d: %w", node.Line, failure)
		}
		return value
	}))
	return err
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
	data, err := readSmallFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	value := strings.TrimSpace(string(data))
	if err == nil && value == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return value, err
}

// A list may be written as a single value.
type list []expanded

func (l *list) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*l = make(list, 1)
		return node.Decode(&(*l)[0])
	}
	return node.Decode((*[]expanded)(l))
}

func listOf(texts []string) list { return convert[expanded](texts) }

func (l list) strings() []string { return convert[string](l) }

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

// A duration is also a number of days, such as 7d, or "forever".
type duration time.Duration

func (d *duration) UnmarshalYAML(node *yaml.Node) error { return unmarshalText(node, d.UnmarshalText) }

func (d *duration) UnmarshalText(text []byte) error {
	plain := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	if plain == "forever" {
		*d = duration(relay.Forever)
		return nil
	}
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
