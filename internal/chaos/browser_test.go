//go:build linux

package chaos

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/handoff/handoff/internal/testenv"
)

const (
	firstBrowserLane = 100
	browserBatch     = 8
)

var bundle = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("../../web/node_modules/.bin/esbuild", "page/page.ts", "--bundle", "--format=esm", "--log-level=error").Output()
})

// A browser is Chromium on a profile that outlives it. Its page takes its work from a desk here, which keeps its journal.
type browser struct {
	service
	*journal
	seed uint64

	desk   sync.Mutex
	closed bool
}

func (c *chain) startBrowser() {
	program := os.Getenv("CHROMIUM")
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		path, _ := exec.LookPath(name)
		program = cmp.Or(program, path)
	}
	if program == "" {
		testenv.Require(c, fmt.Errorf("chromium is %w", testenv.ErrMissing))
	}
	script, err := bundle()
	if err != nil {
		c.Fatalf("bundling the page: %v; run `npm ci` in web/", err)
	}
	b := &browser{journal: openJournal(c.T, filepath.Join(c.dir, "browser.journal")), seed: c.Seed}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><script type="module">%s</script>`, script)
	})
	mux.HandleFunc("POST /work/{lane}", b.serveWork)
	mux.HandleFunc("POST /journal", b.serveJournal)
	site := httptest.NewServer(mux)
	c.Cleanup(site.Close)
	b.start(c.T, filepath.Join(c.dir, "browser.log"), []string{"HOME=" + c.dir, "TMPDIR=" + c.dir}, program,
		"--headless", "--no-sandbox", "--no-first-run", "--disable-gpu", "--disable-dev-shm-usage", "--disable-extensions", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--disable-breakpad", "--disable-background-timer-throttling",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--password-store=basic",
		"--enable-logging=stderr", "--user-data-dir="+filepath.Join(c.dir, "profile"), site.URL+"/?api="+c.front.URL)
	c.browser, c.journals = b, append(c.journals, b.journal)
}

// serveWork answers with a lane's open transfers, or else with new ones. These are for one account, so they have an order.
func (b *browser) serveWork(w http.ResponseWriter, r *http.Request) {
	b.desk.Lock()
	defer b.desk.Unlock()
	lane, _ := strconv.ParseInt(r.PathValue("lane"), 10, 32)
	work, id := b.progress().resume(firstBrowserLane + lane)
	if len(work) == 0 && !b.closed {
		for i := range int64(browserBatch) {
			work = append(work, entry{ID: id + i, Account: int32(lane), Amount: newTransfer(b.seed, id+i, 1).Amount % openingBalance})
		}
		b.write(work...)
	}
	_ = json.NewEncoder(w).Encode(append([]entry{}, work...))
}

func (b *browser) serveJournal(_ http.ResponseWriter, r *http.Request) {
	var entries []entry
	if json.NewDecoder(r.Body).Decode(&entries) == nil { // It fails if the browser is killed meanwhile.
		b.write(entries...)
	}
}

// finish gives out no more work, and reports whether all the rest got an answer.
func (b *browser) finish() bool {
	b.desk.Lock()
	b.closed = true
	b.desk.Unlock()
	return await(patience, func() bool { return len(b.progress().open) == 0 })
}
