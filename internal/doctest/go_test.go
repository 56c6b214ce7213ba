package doctest

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

// An example may leave a result for the reader to use.
var unused = regexp.MustCompile(`(is|and) not used`)

// Each block is a file of its own beside testdata/fixture.go, which declares what examples take for granted.
// It can use the fixture's imports and every public package of the module.
func TestGoBlocksTypeCheck(t *testing.T) {
	files := token.NewFileSet()
	fixture, err := parser.ParseFile(files, "testdata/fixture.go", nil, 0)
	testenv.Require(t, err)
	imports := slices.DeleteFunc(goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./..."), func(name string) bool {
		return strings.Contains(name, "/internal/") || strings.Contains(name, "/examples/")
	})
	for _, spec := range fixture.Imports {
		if name := strings.Trim(spec.Path.Value, `"`); !slices.Contains(imports, name) {
			imports = append(imports, name)
		}
	}
	compiled := compile(t, files, imports)
	for _, block := range Code(t, "go") {
		file, err := parseBlock(files, block, imports)
		if err != nil {
			t.Error(err)
			continue
		}
		config := types.Config{Importer: compiled, Error: func(err error) {
			if !unused.MatchString(err.Error()) {
				t.Error(err)
			}
		}}
		_, _ = config.Check("example", files, []*ast.File{fixture, file}, nil) // Error has got them all.
	}
}

// parseBlock takes declarations, or else the statements of a function.
func parseBlock(files *token.FileSet, block Snippet, imports []string) (*ast.File, error) {
	head := "package example\n"
	if !strings.Contains("\n"+block.Text, "\nimport ") {
		for _, name := range imports {
			head += "import " + strconv.Quote(name) + "\n"
		}
	}
	body := fmt.Sprintf("\n//line %s\n%s", block, block.Text)
	if file, err := parser.ParseFile(files, "", head+body, 0); err == nil {
		return file, nil
	}
	return parser.ParseFile(files, "", head+"func _() {"+body+"}", 0)
}

// compile builds the packages as this test was built, so that they come from the build cache.
func compile(t *testing.T, files *token.FileSet, packages []string) types.Importer {
	args := []string{"-export", "-f", "{{.ImportPath}}={{.Export}}"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	archives := map[string]string{}
	for _, line := range goList(t, append(args, packages...)...) {
		name, archive, _ := strings.Cut(line, "=")
		archives[name] = archive
	}
	return importer.ForCompiler(files, "gc", func(name string) (io.ReadCloser, error) { return os.Open(archives[name]) })
}

func goList(t *testing.T, args ...string) []string {
	var log strings.Builder
	command := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	command.Dir, command.Stderr = root, &log
	out, err := command.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &log)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
}
