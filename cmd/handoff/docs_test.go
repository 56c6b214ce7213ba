package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"
	shell "mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/handoff/handoff/internal/doctest"
	"github.com/handoff/handoff/internal/testenv"
)

// exampleSecret fills every variable and file that an example names.
const exampleSecret = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE="

var (
	// The other lines of a session, a crontab or a unit are no shell.
	embeddedCommand = regexp.MustCompile(`(?m)(?:^\$ |/usr/local/bin/)(.*)`)
	namedFile       = regexp.MustCompile(`\$\{file:[^}]*\}`)
	namedVariable   = regexp.MustCompile(`\$\{(\w+)\}`)
)

func TestManualsCommandsParse(t *testing.T) {
	parsed := 0
	for _, block := range doctest.Code(t, "sh", "console", "text", "ini") {
		script := block.Text
		if block.Language != "sh" {
			script = ""
			for _, match := range embeddedCommand.FindAllStringSubmatch(block.Text, -1) {
				script += match[1] + "\n"
			}
		}
		for _, args := range handoffCalls(t, block, script) {
			parsed++
			if err := parseExample(args); err != nil {
				t.Errorf("%s: handoff %s: %v", block, strings.Join(args, " "), err)
			}
		}
	}
	if parsed == 0 {
		t.Error("found no command")
	}
}

// A sentence may leave out arguments and values, but its command and flags must exist.
func TestManualMentionsRealCommands(t *testing.T) {
	model := kong.Must(&commands{}).Model
	for _, span := range doctest.Code(t, doctest.Inline) {
		line, isCommand := strings.CutPrefix(span.Text, "handoff ")
		if !isCommand || line == "…" {
			continue
		}
		node := model.Node
		for word := range strings.FieldsSeq(line) {
			known := true
			if name, isFlag := strings.CutPrefix(word, "--"); isFlag {
				known = slices.ContainsFunc(slices.Concat(node.AllFlags(false)...), func(f *kong.Flag) bool { return f.Name == name })
			} else if i := slices.IndexFunc(node.Children, func(c *kong.Node) bool { return c.Name == word }); i >= 0 {
				node = node.Children[i]
			} else {
				known = node.Leaf()
			}
			if !known {
				t.Errorf("%s: %s has no %s", span, node.FullPath(), word)
			}
		}
	}
}

// handoffCalls returns the arguments with which a script calls handoff, also through "go run" and "docker run".
func handoffCalls(t *testing.T, block doctest.Snippet, script string) (calls [][]string) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), block.String())
	testenv.Require(t, err)
	syntax.Walk(file, func(node syntax.Node) bool {
		call, ok := node.(*syntax.CallExpr)
		if !ok || len(call.Args) == 0 {
			return true
		}
		start := slices.IndexFunc(call.Args, func(w *syntax.Word) bool { return filepath.Base(w.Lit()) == "handoff" })
		if start == 0 || start > 0 && call.Args[1].Lit() == "run" {
			variables := shell.FuncEnviron(func(string) string { return "$" })
			args, err := shell.Fields(&shell.Config{Env: variables}, call.Args[start+1:]...)
			testenv.Require(t, err)
			calls = append(calls, args)
		}
		return true
	})
	return calls
}

func parseExample(args []string) error {
	var all commands
	helped := false
	command, err := kong.Must(&all, kong.Writers(io.Discard, io.Discard), kong.Exit(func(int) { helped = true })).Parse(args)
	if helped {
		return nil
	}
	if err != nil || command.Command() != "relay" || all.Relay.Config != "" {
		return err
	}
	return openExampleRoutes(&all.Relay)
}

// openExampleRoutes contacts nothing, since a sink connects only to send.
func openExampleRoutes(c *relayCommand) error {
	cfg, err := c.settings()
	for _, route := range cfg.Routes {
		route.TLS = nil // Its files are the reader's.
		if sink, openErr := openSink(route); openErr != nil {
			err = errors.Join(err, openErr)
		} else {
			closeSink(sink)
		}
	}
	return err
}

func TestManualsFilesAreRead(t *testing.T) {
	secretFile, file := filepath.Join(t.TempDir(), "secret"), filepath.Join(t.TempDir(), "example.yaml")
	testenv.Require(t, os.WriteFile(secretFile, []byte(exampleSecret), 0o600))
	for _, block := range doctest.Code(t, "yaml") {
		var fields map[string]any
		if err := yaml.Unmarshal([]byte(block.Text), &fields); err != nil {
			t.Errorf("%s: %v", block, err)
			continue
		}
		if fields["scrape_configs"] != nil || fields["apiVersion"] != nil {
			continue // For Prometheus or Kubernetes.
		}
		isJob := fields["url"] != nil
		text := namedFile.ReplaceAllLiteralString(block.Text, "${file:"+secretFile+"}")
		if !isJob && fields["routes"] == nil {
			text += "routes: [{to: 'discard:'}]\n"
		}
		for _, match := range namedVariable.FindAllStringSubmatch(text, -1) {
			t.Setenv(match[1], exampleSecret)
		}
		err := os.WriteFile(file, []byte(text), 0o600)
		testenv.Require(t, err)
		if isJob {
			_, err = (&sendCommand{Job: file, Settings: sendSettings{Data: `{"slug": "a", "title": "a", "body": "a", "tags": []}`}}).job()
		} else {
			err = openExampleRoutes(&relayCommand{Config: file})
		}
		if err != nil {
			t.Errorf("%s: %v", block, err)
		}
	}
}
