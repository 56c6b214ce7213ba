package doctest

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var punctuation = regexp.MustCompile(`[^\p{L}\p{N}_ -]`)

// anchor names a heading as GitHub does.
func anchor(heading string) string {
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

func TestLinksResolve(t *testing.T) {
	for _, p := range manual(t) {
		for _, link := range p.links {
			target, err := url.Parse(link.Text)
			testenv.Require(t, err)
			if target.IsAbs() {
				continue
			}
			file := link.Page
			if target.Path != "" {
				file = filepath.Join(filepath.Dir(link.Page), target.Path)
			}
			named := func(heading string) bool { return anchor(heading) == target.Fragment }
			if _, err := os.Stat(filepath.Join(root, file)); err != nil {
				t.Errorf("%s: there is no %s", link, file)
			} else if target.Fragment != "" && !slices.ContainsFunc(read(t, file).headings, named) {
				t.Errorf("%s: %s has no heading #%s", link, file, target.Fragment)
			}
		}
	}
}

// A block under another name, such as bash or golang, would escape its test.
func TestBlocksNameAKnownLanguage(t *testing.T) {
	known := []string{Inline, "go", "ts", "tsx", "sh", "console", "yaml", "sql", "java", "python", "js", "text", "json", "ini", "xml"}
	for _, p := range manual(t) {
		for _, block := range p.code {
			if !slices.Contains(known, block.Language) {
				t.Errorf("%s: the block's language is %q; use one of %q", block, block.Language, known[1:])
			}
		}
	}
}
