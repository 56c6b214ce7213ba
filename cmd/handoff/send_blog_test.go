package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/handoff/handoff/internal/testenv"
)

const article = `{"slug":"hello","title":"Hello","body":"Good morning","tags":["a","b"]}`

// A blog ignores idempotency keys. It reorders tags, adds a footer, and lists two posts a page, oldest first.
type blog struct {
	*testing.T
	url, db string

	mu     sync.Mutex
	posts  []map[string]any
	writes []blogWrite
	reads  int
	// hidden is how many more reads miss the newest post. Each write sets it to lag.
	lag, hidden int
	// around, if set, handles each request. It gets the count of writes so far, and the blog's own handler.
	around func(w http.ResponseWriter, r *http.Request, writes int, serve http.HandlerFunc)
}

type blogWrite struct {
	header      http.Header
	query, body string
}

const olderPosts = 3

func newBlog(t *testing.T) *blog {
	b := &blog{T: t, db: testenv.SQLite(t)}
	for i := range olderPosts {
		b.posts = append(b.posts, map[string]any{"id": i, "slug": fmt.Sprint("old-", i)})
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		b.mu.Lock()
		if r.Method == http.MethodGet {
			b.reads++
		} else {
			b.writes = append(b.writes, blogWrite{r.Header, r.URL.RawQuery, string(body)})
		}
		around, writes := b.around, len(b.writes)
		b.mu.Unlock()
		if around == nil {
			b.serve(w, r)
		} else {
			around(w, r, writes, b.serve)
		}
	}))
	t.Cleanup(server.Close)
	b.url = server.URL
	return b
}

func (b *blog) serve(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.Method != http.MethodGet {
		post := map[string]any{"id": len(b.posts)}
		body, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), &post)
		tags, _ := post["tags"].([]any)
		slices.Reverse(tags)
		post["body"] = fmt.Sprint(post["body"], " -- footer")
		b.posts, b.hidden = append(b.posts, post), b.lag
		_ = json.NewEncoder(w).Encode(post)
		return
	}
	visible := b.posts
	if b.hidden > 0 {
		b.hidden, visible = b.hidden-1, visible[:len(visible)-1]
	}
	if name, ok := strings.CutPrefix(r.URL.Path, "/posts/"); ok {
		if i := slices.IndexFunc(visible, func(p map[string]any) bool { return fmt.Sprint(p["id"]) == name || p["slug"] == name }); i >= 0 {
			_ = json.NewEncoder(w).Encode(visible[i])
		} else {
			http.NotFound(w, r)
		}
		return
	}
	page, _ := strconv.Atoi(r.FormValue("page"))
	page = max(page, 1)
	answer := map[string]any{"posts": visible[min(2*page-2, len(visible)):min(2*page, len(visible))]}
	if 2*page < len(visible) {
		answer["next"], answer["cursor"] = fmt.Sprint("/posts?page=", page+1), page+1
		w.Header().Set("Link", fmt.Sprintf(`</posts>; rel="first", <%s>; rel="next"`, answer["next"]))
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func (b *blog) behave(around func(w http.ResponseWriter, r *http.Request, writes int, serve http.HandlerFunc)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.around = around
}

// answerWrites answers every write with a status and a text, and stores nothing.
func (b *blog) answerWrites(status int, text string) {
	b.behave(func(w http.ResponseWriter, r *http.Request, _ int, serve http.HandlerFunc) {
		if r.Method == http.MethodGet {
			serve(w, r)
		} else {
			http.Error(w, text, status)
		}
	})
}

func (b *blog) seen() (writes []blogWrite, reads int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.writes), b.reads
}

func (b *blog) has(articles, writes int) {
	b.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if got := len(b.posts) - olderPosts; got != articles || len(b.writes) != writes {
		b.Fatalf("the blog has %d articles from %d writes, want %d from %d", got, len(b.writes), articles, writes)
	}
}

// plain is the command line without a check. A later flag replaces an earlier one.
func (b *blog) plain(more ...string) []string {
	return append([]string{"send", b.url + "/posts", "--db", b.db, "--key", "daily", "--data", article, "--backoff", "1ms"}, more...)
}

func (b *blog) proved(more ...string) []string {
	return b.plain(append([]string{"--list", "/posts", "--list-at", "posts", "--next", "link", "--match", "slug", "--item", "/posts/{id}",
		"--verify", "title", "--verify", "prefix:body", "--verify", "set:$.tags"}, more...)...)
}

// expect runs a command in this process.
func (b *blog) expect(code exitError, want string, args ...string) string {
	b.Helper()
	out, log, got := operator{T: b.T}.try(args...)
	if out += log; got != int(code) || !strings.Contains(out, want) {
		b.Fatalf("%q exited with %d and printed\n%s\nwant %d and %q", args, got, out, code, want)
	}
	return out
}

func (b *blog) passes(p *testenv.Process) {
	b.Helper()
	if code := p.Wait(); code != 0 || !strings.Contains(p.Output(), "PASS") {
		b.Fatalf("a run exited with %d and printed %s", code, p.Output())
	}
}
