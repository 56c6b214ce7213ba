package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"
	_ "time/tzdata" // A bare machine has no zones.

	"github.com/handoff/handoff/internal/smallfile"
	"github.com/handoff/handoff/send"
)

// sendSettings are the flags of send that a job file has too.
type sendSettings struct {
	URL      string            `yaml:"url" arg:"" optional:"" env:"HANDOFF_SEND_URL" help:"Where the request goes."`
	Key      expanded          `yaml:"key" env:"HANDOFF_SEND_KEY" placeholder:"KEY" help:"The request's name for good, such as daily-{date}."`
	Method   expanded          `yaml:"method" name:"request" short:"X" env:"HANDOFF_SEND_REQUEST" placeholder:"METHOD" help:"The default is POST."`
	Headers  map[string]string `yaml:"headers" kong:"-"`
	Data     string            `yaml:"data" short:"d" aliases:"data-binary" env:"HANDOFF_SEND_DATA" placeholder:"@FILE" help:"The body: text, @FILE, or @- for standard input. It is sent byte for byte."`
	Schedule expanded          `yaml:"schedule" env:"HANDOFF_SEND_SCHEDULE" placeholder:"CRON" help:"The job's times, such as '0 18 * * *'. {date} is that of the latest one."`
	TZ       expanded          `yaml:"tz" name:"tz" env:"HANDOFF_SEND_TZ" placeholder:"ZONE" help:"The schedule's zone, such as Asia/Seoul. The default is the machine's."`

	List   string   `yaml:"list" env:"HANDOFF_SEND_LIST" placeholder:"URL" help:"The server's list, to look in before each attempt and to verify."`
	ListAt expanded `yaml:"list_at" env:"HANDOFF_SEND_LIST_AT" placeholder:"PATH" help:"The JSONPath of the array, if the list's answer wraps it."`
	Next   expanded `yaml:"next" env:"HANDOFF_SEND_NEXT" placeholder:"HOW" help:"Follow pages: link, none, or the JSONPath of the next URL or cursor."`
	Item   string   `yaml:"item" env:"HANDOFF_SEND_ITEM" placeholder:"URL" help:"The item's own URL, such as /posts/{id}."`
	ItemAt expanded `yaml:"item_at" env:"HANDOFF_SEND_ITEM_AT" placeholder:"PATH" help:"The JSONPath of the item, if an answer wraps it."`
	ID     expanded `yaml:"id" env:"HANDOFF_SEND_ID" placeholder:"PATH" help:"The JSONPath of {id} in an item. The default is id."`
	Match  list     `yaml:"match" sep:"none" env:"HANDOFF_SEND_MATCH" placeholder:"FIELD" help:"A field that tells this item from others. Turns the check on."`
	Verify list     `yaml:"verify" sep:"none" env:"HANDOFF_SEND_VERIFY" placeholder:"FIELD" help:"A field to compare after delivery, such as title, prefix:body or set:tags."`
	Lag    duration `yaml:"lag" env:"HANDOFF_SEND_LAG" placeholder:"30s" help:"The longest that the server takes to show a write."`

	Attempts int      `yaml:"attempts" env:"HANDOFF_SEND_ATTEMPTS" placeholder:"3" help:"The most attempts in one run."`
	Timeout  duration `yaml:"timeout" env:"HANDOFF_SEND_TIMEOUT" placeholder:"30s" help:"The longest that one HTTP request may take."`
	Backoff  duration `yaml:"backoff" env:"HANDOFF_SEND_BACKOFF" placeholder:"1s" help:"The first wait between attempts. It doubles."`
	Lease    duration `yaml:"lease" env:"HANDOFF_SEND_LEASE" placeholder:"6s" help:"How long a request stays with a run that has gone silent."`
	CACert   expanded `yaml:"cacert" name:"cacert" env:"HANDOFF_SEND_CACERT" placeholder:"FILE" help:"Trust these certificate authorities in place of the system's."`
	DB       expanded `yaml:"db" placeholder:"URL" help:"The database. The default is a SQLite file in your state directory."`
}

// fillFrom takes from a job file what no flag has set. Its paths start at its own folder, as cron's may be any.
func (s *sendSettings) fillFrom(path string) error {
	data, err := smallfile.Read(path)
	if err != nil {
		return fmt.Errorf("job: %w", err)
	}
	var file sendSettings
	if err := decodeYAML(data, &file); err != nil {
		return fmt.Errorf("%s: %s", path, plainer.Replace(err.Error()))
	}
	dir := filepath.Dir(path)
	if name, isFile := strings.CutPrefix(file.Data, "@"); isFile && name != "-" {
		file.Data = "@" + within(dir, name)
	}
	if name, isFile := strings.CutPrefix(string(file.DB), "sqlite:"); isFile {
		file.DB = expanded("sqlite:" + within(dir, strings.TrimPrefix(name, "//")))
	}
	file.CACert = expanded(within(dir, string(file.CACert)))
	file.URL, file.List, file.Item = anchored(dir, file.URL), anchored(dir, file.List), anchored(dir, file.Item)
	for name, value := range file.Headers {
		file.Headers[name] = anchored(dir, value)
	}
	for field, value := range reflect.ValueOf(s).Elem().Fields() {
		if value.IsZero() {
			value.Set(reflect.ValueOf(file).FieldByIndex(field.Index))
		}
	}
	return nil
}

func within(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	whole, err := filepath.Abs(filepath.Join(dir, path))
	if err != nil {
		return filepath.Join(dir, path)
	}
	return whole
}

// job gathers and checks the input, before anything is changed.
func (c *sendCommand) job() (job send.Job, err error) {
	s := &c.Settings
	if c.Job != "" {
		if err := s.fillFrom(c.Job); err != nil {
			return job, err
		}
	}
	if s.Attempts < 0 {
		return job, errors.New("attempts cannot be negative")
	}
	job = send.Job{Key: string(s.Key), Method: string(s.Method), Replace: c.Replace, Header: http.Header{}, Credentials: map[string]send.Credential{}}
	if job.Slot, err = c.slot(); err != nil || c.History || c.GiveUp {
		return job, err
	}
	job.Proof = send.Proof{
		ListAt: string(s.ListAt), Next: string(s.Next), ItemAt: string(s.ItemAt), ID: string(s.ID),
		Match: s.Match.strings(), Verify: s.Verify.strings(), Lag: time.Duration(s.Lag),
	}
	var errs [4]error
	job.URL, errs[0] = takeURL(&job, s.URL)
	job.Proof.List, errs[1] = takeURL(&job, s.List)
	job.Proof.Item, errs[2] = takeURL(&job, s.Item)
	errs[3] = takeHeaders(&job, s.Headers, c.Header)
	if err := cmp.Or(errs[:]...); err != nil || c.Flush {
		return job, err
	}
	job.Body = []byte(s.Data)
	if name, isFile := strings.CutPrefix(s.Data, "@"); isFile {
		if job.Body, err = readBody(send.Expand(name, job.Slot)); err != nil {
			return job, fmt.Errorf("data: %w", err)
		}
		if strings.EqualFold(filepath.Ext(name), ".json") && job.Header.Get("Content-Type") == "" {
			job.Header.Set("Content-Type", "application/json")
		}
	}
	return job, job.Validate()
}

func (c *sendCommand) slot() (time.Time, error) {
	s, now := &c.Settings, time.Now()
	if c.At != "" {
		var err error
		if now, err = time.Parse(time.RFC3339, c.At); err != nil {
			return now, fmt.Errorf("at: %q is no time like 2030-01-31T18:00:00+09:00", c.At)
		}
	}
	zone, err := time.LoadLocation(cmp.Or(strings.TrimSpace(string(s.TZ)), "Local"))
	if err != nil {
		return now, fmt.Errorf("tz: %q is no zone; give a name like Asia/Seoul or UTC, in that letter case", s.TZ)
	}
	if s.Schedule == "" && strings.Contains(string(s.Key)+s.URL, "{time}") {
		return now, errors.New("{time} needs a schedule, or each run would have a key of its own")
	}
	return send.Slot(cmp.Or(string(s.Schedule), "@daily"), now.In(zone))
}

// readBody refuses an empty file, which is what a generator that failed leaves behind.
func readBody(name string) ([]byte, error) {
	file := os.Stdin
	if name != "-" {
		var err error
		if file, err = os.Open(name); err != nil { //nolint:gosec // The user names it.
			return nil, err
		}
		defer func() { _ = file.Close() }()
	}
	body, err := io.ReadAll(io.LimitReader(file, send.MaxBody+1))
	if err == nil && len(body) == 0 {
		err = fmt.Errorf("%s is empty; for a request with no body, leave data out", file.Name())
	}
	return body, err
}
