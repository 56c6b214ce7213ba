package installtest

import (
	"bufio"
	"debug/buildinfo"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

const module = "github.com/handoff/handoff"

func TestMain(m *testing.M) { testenv.Main(m) }

// A shell runs programs in one folder, with some variables changed.
type shell struct {
	*testing.T
	dir string
	env []string
}

func (s shell) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), name, args...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), s.env...)
	return cmd
}

func (s shell) run(name string, args ...string) string {
	s.Helper()
	var log strings.Builder
	cmd := s.command(name, args...)
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		s.Fatalf("%s %q: %v\n%s%s", name, args, err, out, &log)
	}
	return strings.TrimSpace(string(out))
}

// It clones the last commit, so it also notices a built file that was never committed.
func TestCloneInstallsAndStandsAlone(t *testing.T) {
	root, err := filepath.Abs("../..")
	testenv.Require(t, err)
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		t.Skip("this is no git checkout")
	}
	clone, bin := t.TempDir(), t.TempDir()
	for _, name := range []string{"go", "git"} {
		path, err := exec.LookPath(name)
		testenv.Require(t, err)
		testenv.Require(t, os.Symlink(path, filepath.Join(bin, name)))
	}
	shell{T: t}.run("git", "clone", "--quiet", "--depth=1", "file://"+root, clone)
	// No Node and no C compiler. Without -trimpath, the dependencies are those of any other build with no cgo.
	builder := shell{t, clone, []string{"PATH=" + bin, "GOBIN=" + bin, "CGO_ENABLED=0", "GOWORK=off"}}
	builder.run("go", "install", "-buildvcs=true", "./cmd/handoff")
	commit := builder.run("git", "rev-parse", "HEAD")

	t.Run("library", func(t *testing.T) { useLibrary(shell{t, t.TempDir(), builder.env}, clone) })

	testenv.Require(t, os.RemoveAll(clone))
	handoff, user := filepath.Join(bin, "handoff"), shell{t, t.TempDir(), []string{"PATH=" + bin, "HANDOFF_DB="}}
	info, err := buildinfo.ReadFile(handoff)
	testenv.Require(t, err)
	if !slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) {
		t.Errorf("built with %v", info.Settings)
	}
	var version struct {
		Version, Commit string
		Schema          int
	}
	testenv.Require(t, json.Unmarshal([]byte(user.run(handoff, "version", "--json")), &version))
	if !strings.HasPrefix(version.Version, "v") || version.Commit != commit || version.Schema != store.Version {
		t.Errorf("the version is %+v at the commit %s", version, commit)
	}
	if out := user.run(handoff, "migrate"); !strings.Contains(out, "Migrated") {
		t.Errorf("migrate printed %q", out)
	}
	user.env = append(user.env, "COMP_LINE=handoff relay --max-p", "COMP_POINT=")
	if out := user.run(handoff); out != "--max-payload" {
		t.Errorf("completed to %q", out)
	}
	visitDemo(shell{T: t, dir: user.dir, env: []string{"PATH="}}, handoff)
}

func useLibrary(app shell, clone string) {
	testenv.Require(app, os.CopyFS(app.dir, os.DirFS("testdata/app")))
	sums, err := os.ReadFile(filepath.Join(clone, "go.sum"))
	testenv.Require(app, err)
	testenv.Require(app, os.WriteFile(filepath.Join(app.dir, "go.sum"), sums, 0o600))
	app.run("go", "mod", "init", "shop.example/app")
	app.run("go", "mod", "edit", "-require="+module+"@v0.0.0", "-replace="+module+"="+clone)
	if out := app.run("go", "run", "-mod=mod", "."); out != `orders 42 "tea"` {
		app.Errorf("the application printed %q", out)
	}
}

func visitDemo(user shell, handoff string) {
	demo := user.command(handoff, "demo", "--listen", "127.0.0.1:0")
	out, err := demo.StdoutPipe()
	testenv.Require(user, err)
	testenv.Require(user, demo.Start())
	user.Cleanup(func() { _ = demo.Wait() }) // The end of the test kills it.
	greeting, err := bufio.NewReader(out).ReadString('\n')
	testenv.Require(user, err)
	address := regexp.MustCompile(`http://\S+`).FindString(greeting)
	get := func(path string) string {
		request, err := http.NewRequestWithContext(user.Context(), http.MethodGet, address+path, nil)
		testenv.Require(user, err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		testenv.Require(user, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK || len(body) == 0 {
			user.Errorf("%s: %s, %d bytes, %v", path, response.Status, len(body), err)
		}
		return string(body)
	}
	files := regexp.MustCompile(`(?:src|href)="(/[^"]+)"`).FindAllStringSubmatch(get("/"), -1)
	if len(files) == 0 {
		user.Error("the page has no script or style")
	}
	for _, file := range files {
		get(file[1])
	}
}

func TestAProgramCompilesOnlyTheClientsThatItNames(t *testing.T) {
	modulesOf := func(packages ...string) []string {
		format := `{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}`
		return strings.Fields(shell{T: t, dir: "../.."}.run("go", append([]string{"list", "-deps", "-f", format}, packages...)...))
	}
	if others := modulesOf(".", "./idempotency", "./inbox", "./relay", "./retry", "./db", "./db/sqldb", "./transport", "./cdc"); len(others) > 0 {
		t.Errorf("the core needs %v", others)
	}
	clients := map[string]string{
		"transport/kafka": "twmb/franz-go", "transport/nats": "nats-io/", "transport/rabbitmq": "rabbitmq/", "transport/redis": "redis/",
		"transport/webhook": "standard-webhooks/", "db/pgxdb": "jackc/pgx", "db/sqlite": "modernc.org/", "db/gormdb": "gorm.io/", "cdc/mysql": "go-sql-driver/",
	}
	for pkg := range clients {
		modules := strings.Join(modulesOf("./"+pkg), " ")
		for owner, client := range clients {
			if has := strings.Contains(modules, client); has != (owner == pkg) {
				t.Errorf("%s compiles %s: %v", pkg, client, has)
			}
		}
	}
}
