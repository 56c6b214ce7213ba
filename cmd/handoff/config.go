package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A config is handoff.yaml.
type config struct {
	DB          expanded      `yaml:"db"`
	Source      expanded      `yaml:"source"`
	CDCDB       expanded      `yaml:"cdc_db"`
	Retention   duration      `yaml:"retention"`
	MaxPayload  size          `yaml:"max_payload"`
	Lease       duration      `yaml:"lease"`
	StopTimeout duration      `yaml:"stop_timeout"`
	Listen      expanded      `yaml:"listen"`
	Token       secret        `yaml:"token"`
	ReadOnly    bool          `yaml:"read_only"`
	Routes      []routeConfig `yaml:"routes"`
	Adopt       []tableConfig `yaml:"adopt"`

	// dbAsWritten is DB with its references, whose files may come to hold another password.
	dbAsWritten secret
}

func (c *config) UnmarshalYAML(node *yaml.Node) error {
	type plain config
	var written struct{ DB secret }
	if err := node.Decode((*plain)(c)); err != nil {
		return err
	}
	err := node.Decode(&written)
	c.dbAsWritten = written.DB
	return err
}

type routeConfig struct {
	Name        expanded `yaml:"name"`
	To          secret   `yaml:"to"`
	Topics      list     `yaml:"topics"`
	From        expanded `yaml:"from"`
	MaxAttempts int      `yaml:"max_attempts"`
	Timeout     duration `yaml:"timeout"`
	Backoff     struct {
		Initial duration `yaml:"initial"`
		Max     duration `yaml:"max"`
	} `yaml:"backoff"`

	Preset  expanded          `yaml:"preset"`
	Target  expanded          `yaml:"target"`
	Targets mapping           `yaml:"targets"`
	Headers map[string]secret `yaml:"headers"`

	User     secret    `yaml:"user"`
	Password secret    `yaml:"password"`
	TLS      *tlsFiles `yaml:"tls"`

	Secret          secrets  `yaml:"secret"`
	Concurrency     int      `yaml:"concurrency"`
	CredentialsFile expanded `yaml:"credentials_file"`
	PayloadField    expanded `yaml:"payload_field"`
	Replicas        int      `yaml:"replicas"`
}

type tlsFiles struct {
	CA         expanded `yaml:"ca"`
	Cert       expanded `yaml:"cert"`
	Key        expanded `yaml:"key"`
	ServerName expanded `yaml:"server_name"`
}

// maxFile bounds a configuration or secret file.
const maxFile = 1 << 20

func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // The operator names it.
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return data, err
}

// plainer adds the usual causes to the parser's messages.
var plainer = strings.NewReplacer("yaml: ", "", "unmarshal errors:", "",
	"cannot start any token", "cannot start any token; indent with spaces, not tabs, and put no backticks around the file",
	"not allowed in this context", "not allowed in this context; check the indentation and the plain space after each colon, here and in the line before",
	"did not find expected key", "did not find expected key; check the indentation, and put a value that starts with a brace in quotes",
)

func readConfig(path string) (cfg config, err error) {
	data, err := readSmallFile(path)
	if err != nil {
		return cfg, fmt.Errorf("config: %w", err)
	}
	if err := decodeYAML(data, &cfg); err != nil {
		return cfg, fmt.Errorf("%s: %s", path, plainer.Replace(err.Error()))
	}
	if len(cfg.Routes) == 0 {
		return cfg, fmt.Errorf("%s has no routes", path)
	}
	for i, route := range cfg.Routes {
		if route.To == "" {
			return cfg, fmt.Errorf(`%s: route %d has no "to"`, path, i+1)
		}
	}
	return cfg, nil
}

// quotesValue matches those of the parser's messages that repeat a value.
var quotesValue = regexp.MustCompile(`anchor '|cannot (decode|unmarshal) |invalid map key`)

// decodeYAML reads one document strictly. No error quotes a value, which may be a secret.
func decodeYAML(data []byte, target any) (err error) {
	defer func() {
		if err != nil && quotesValue.MatchString(err.Error()) {
			err = errors.New("a value is read as an alias or a tag, or is too large a number; put one that starts with *, & or ! in quotes")
		}
	}()
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var document yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return errors.New("the file is empty")
	} else if err != nil {
		return err
	}
	for {
		var extra yaml.Node
		if err := decoder.Decode(&extra); errors.Is(err, io.EOF) {
			break
		} else if err != nil || extra.Content[0].Tag != "!!null" {
			return errors.New(`the file has a second document after "---"; it takes one`)
		}
	}
	if err := checkShape(document.Content[0], reflect.TypeOf(target).Elem(), "the file", map[shaped]bool{}); err != nil {
		return err
	}
	return document.Decode(target)
}

type shaped struct {
	node *yaml.Node
	want reflect.Type
}

// checkShape compares a node with the type that it will fill, and writes its field names as that type spells them.
// seen keeps aliases from multiplying the work.
func checkShape(node *yaml.Node, want reflect.Type, name string, seen map[shaped]bool) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if seen[shaped{node, want}] || node.Tag == "!!null" {
		return nil
	}
	seen[shaped{node, want}] = true
	if want.Kind() == reflect.Pointer {
		want = want.Elem()
	}
	expect := func(what string) error { return fmt.Errorf("line %d: %s must be %s", node.Line, name, what) }
	switch kind := want.Kind(); {
	case kind == reflect.Slice && node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			if err := checkShape(item, want.Elem(), "each entry of "+name, seen); err != nil {
				return err
			}
		}
	case kind == reflect.Struct || kind == reflect.Map:
		if node.Kind != yaml.MappingNode {
			return expect(`lines of the form "name: value"`)
		}
		return checkFields(node, want, seen)
	case kind == reflect.Slice && want.Elem().Kind() != reflect.String:
		return expect(`a list, with "- " before each entry`)
	case node.Kind != yaml.ScalarNode:
		return expect("a single value; put it in quotes if it has brackets or braces")
	case kind == reflect.Int && node.ShortTag() != "!!int":
		// It may be in quotes, or a variable.
		text, _ := expand(node.Value)
		number, err := strconv.Atoi(text)
		if err != nil {
			return expect("a whole number")
		}
		node.Value, node.Tag, node.Style = strconv.Itoa(number), "!!int", 0
	}
	return nil
}

func checkFields(node *yaml.Node, want reflect.Type, seen map[shaped]bool) error {
	var names []string
	var types []reflect.Type
	if want.Kind() == reflect.Struct {
		for field := range want.Fields() {
			if field.IsExported() {
				names, types = append(names, field.Tag.Get("yaml")), append(types, field.Type)
			}
		}
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key, valueType := pair[0], want
		switch {
		case key.Tag == "!!merge":
		case want.Kind() == reflect.Map:
			valueType = want.Elem()
		default:
			i := slices.Index(names, strings.ToLower(key.Value))
			if i < 0 {
				// A missing space makes a value part of the name.
				shown, _, _ := strings.Cut(key.Value, ":")
				return fmt.Errorf("line %d: unknown field %.40q; the fields here are %s", key.Line, shown, strings.Join(names, ", "))
			}
			key.Value, valueType = names[i], types[i]
		}
		if err := checkShape(pair[1], valueType, key.Value, seen); err != nil {
			return err
		}
	}
	return nil
}
