// Package doctest reads the manual, so that tests can check its examples and links.
package doctest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/handoff/handoff/internal/testenv"
)

// Inline is the language of code within a sentence or a table.
const Inline = "inline"

// A Snippet is a piece of a page: code, or the target of a link.
type Snippet struct {
	// Page is the file's path from the root of the repository, and Line is where Text starts in it.
	Page string
	Line int
	// Heading is the last one before it.
	Heading  string
	Language string
	Text     string
}

func (s Snippet) String() string { return fmt.Sprintf("%s:%d", s.Page, s.Line) }

type page struct {
	headings    []string
	code, links []Snippet
}

// root is that of the repository, seen from the test of a package two levels down.
const root = "../.."

// Code returns the manual's code in the languages, and ends the test if there is none.
func Code(t testing.TB, languages ...string) (found []Snippet) {
	t.Helper()
	for _, p := range manual(t) {
		for _, s := range p.code {
			if slices.Contains(languages, s.Language) {
				found = append(found, s)
			}
		}
	}
	if len(found) == 0 {
		t.Fatalf("the manual has no code in %q", languages)
	}
	return found
}

func manual(t testing.TB) (pages []page) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md", "web/*.md"} {
		files, err := filepath.Glob(filepath.Join(root, pattern))
		testenv.Require(t, err)
		for _, file := range files {
			name, err := filepath.Rel(root, file)
			testenv.Require(t, err)
			pages = append(pages, read(t, name))
		}
	}
	return pages
}

func read(t testing.TB, name string) (p page) {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(root, name)) //nolint:gosec // A page of this repository.
	testenv.Require(t, err)
	heading := ""
	snippet := func(offset int, language, content string) Snippet {
		return Snippet{name, 1 + bytes.Count(source[:max(offset, 0)], []byte("\n")), heading, language, content}
	}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	walk(document, func(node ast.Node) {
		switch n := node.(type) {
		case *ast.Heading:
			heading = plainText(n, source)
			p.headings = append(p.headings, heading)
		case *ast.FencedCodeBlock:
			p.code = append(p.code, snippet(n.Lines().At(0).Start, string(n.Language(source)), string(n.Lines().Value(source))))
		case *ast.CodeSpan:
			p.code = append(p.code, snippet(n.Pos(), Inline, plainText(n, source)))
		case *ast.Link:
			p.links = append(p.links, snippet(n.Pos(), "", string(n.Destination)))
		case *ast.Image:
			p.links = append(p.links, snippet(n.Pos(), "", string(n.Destination)))
		}
	})
	return p
}

func walk(node ast.Node, visit func(ast.Node)) {
	visit(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		walk(child, visit)
	}
}

func plainText(node ast.Node, source []byte) string {
	var all []byte
	walk(node, func(part ast.Node) {
		if words, ok := part.(*ast.Text); ok {
			all = append(all, words.Value(source)...)
		}
	})
	return string(bytes.ReplaceAll(all, []byte("\n"), []byte(" ")))
}
