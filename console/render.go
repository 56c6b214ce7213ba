package console

import (
	"bytes"
	"embed"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/handoff/handoff/internal/admin"
)

//go:embed assets pages
var files embed.FS

func isAsset(name string) bool {
	info, err := fs.Stat(files, "assets/"+name)
	return err == nil && !info.IsDir()
}

// templates has one for each page, under its name.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"text": text, "block_text": blockText, "link": link, "charts": charts, "hex": hex.Dump,
		"number": humanize.Comma, "bytes": admin.Bytes, "count": admin.Count, "age": age, "rate": rate, "capital": capital,
		"spans": func() []string { return spans },
		"exact": func(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) },
	}).ParseFS(files, "pages/*.html"))
})

// A view is what a template gets: a result, or a part of one, with what every page knows.
type view struct {
	Data               any
	Page, Title        string
	Notice             string
	Params             params
	ReadOnly, SignedIn bool
	// Live pages keep themselves up to date, and Bare ones are for people who are not let in.
	Live, Bare bool
	Now        time.Time
}

// With passes a part of the result to another template.
func (v view) With(data any) view {
	v.Data = data
	return v
}

// Head is With for the top of a page.
func (v view) Head(title string, live bool) view {
	v.Title, v.Live = title, live
	return v
}

// When writes a time in UTC, and how far it is from now.
func (v view) When(t time.Time) template.HTML {
	if t.IsZero() {
		return "–"
	}
	distance := admin.Age(v.Now.Sub(t)) + " ago"
	if t.Sub(v.Now) > time.Second {
		distance = "in " + admin.Age(t.Sub(v.Now))
	}
	t = t.UTC()
	return template.HTML(fmt.Sprintf(`<time datetime="%s">%s UTC</time> <span class="age">%s</span>`, //nolint:gosec // No user's text.
		t.Format(time.RFC3339), t.Format(time.DateTime), distance))
}

func (c *console) render(x *exchange, status int, page string, data any) error {
	v := view{
		Data: data, Page: x.name, Params: x.params, Notice: notice(x.params),
		ReadOnly: c.ReadOnly, SignedIn: x.signedIn, Bare: !x.admitted, Now: time.Now(),
	}
	var out bytes.Buffer
	if err := templates().ExecuteTemplate(&out, page, v); err != nil {
		return mark(err)
	}
	x.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	x.w.WriteHeader(status)
	_, _ = out.WriteTo(x.w) // The client has gone.
	return nil
}

func writeJSON(w http.ResponseWriter, result any) error {
	out, err := json.Marshal(result)
	if err != nil {
		return mark(err)
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(out, '\n')) // The client has gone.
	return nil
}

// text is how users' text gets on a page: escaped, with the code of each character that is invisible or would
// reorder others, and kept from reordering what is around it.
func text(s string) template.HTML { return visible(s, "") }

// blockText keeps lines and tabs.
func blockText(s string) template.HTML { return visible(s, "\n\t") }

func visible(s, kept string) template.HTML {
	var out strings.Builder
	out.WriteString(`<bdi dir="ltr">`)
	for s != "" {
		i := strings.IndexFunc(s, func(r rune) bool { return !strconv.IsGraphic(r) && !strings.ContainsRune(kept, r) })
		if i < 0 {
			out.WriteString(template.HTMLEscapeString(s))
			break
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		fmt.Fprintf(&out, `%s<span class="code">%U</span>`, template.HTMLEscapeString(s[:i]), r)
		s = s[i+size:]
	}
	return template.HTML(out.String() + "</bdi>") //nolint:gosec // Escaped above.
}

func age(seconds float64) string { return admin.Age(admin.Seconds(seconds)) }

func rate(perSecond float64) string {
	if perSecond < 10 {
		return humanize.FtoaWithDigits(perSecond, 2)
	}
	return humanize.Comma(int64(perSecond + 0.5))
}

// capital starts one of Handoff's own sentences, which are written to follow a colon.
func capital(s string) string {
	if s == "" || s[0] >= utf8.RuneSelf {
		return s
	}
	return strings.ToUpper(s[:1]) + s[1:]
}
