package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// plainer adds the usual causes to the parser's messages.
var plainer = strings.NewReplacer("yaml: ", "", "unmarshal errors:", "",
	"cannot start any token", "cannot start any token; indent with spaces, not tabs, and put no backticks around the file",
	"not allowed in this context", "not allowed in this context; check the indentation and the plain space after each colon, here and in the line before",
	"did not find expected key", "did not find expected key; check the indentation, and put a value that starts with a brace in quotes",
)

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
	case kind == reflect.Bool:
		// Likewise. The decoder knows yes, no, on and off too.
		text, _ := expand(node.Value)
		if *node = (yaml.Node{Kind: yaml.ScalarNode, Value: strings.ToLower(text), Line: node.Line}); text == "" || node.Decode(new(bool)) != nil {
			return expect("true or false")
		}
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
