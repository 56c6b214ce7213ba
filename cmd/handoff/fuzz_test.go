package main

import (
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/handoff/handoff/internal/mysqlurl"
)

func FuzzConfigIsReadOrRefusedWithoutItsValues(f *testing.F) {
	for _, seed := range []string{
		"db: hunter2\nretention: 3d\nmax_payload: 1MiB\nroutes:\n- {name: a, to: hunter2, topics: [a, b], max_attempts: '3'}\n",
		"routes:\n- &r {to: a, secret: hunter2, backoff: {max: 1h}, tls: {ca: a}, headers: {a: hunter2}}\n- <<: *r\n  name: b\n",
		"routes: &r [*r]", "routes:\n- replicas: hunter2", "routes:\n- password:hunter2", "lease: hunter2", "adopt: [{table: t}]\n---\n", "~", "",
		"routes:\n- password: *hunter2", "routes:\n- replicas: !!int hunter2", "routes:\n- password: !!null hunter2",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file string) {
		if strings.ContainsAny(file, `$\`) || strings.Contains(file, "!!binary") {
			return // It could refer to any file or variable of the machine.
		}
		var cfg config
		err := decodeYAML([]byte(file), &cfg)
		if err == nil && (cfg.Retention < 0 || cfg.Lease < 0 || cfg.MaxPayload < 0 || yaml.Unmarshal([]byte(file), new(yaml.Node)) != nil) {
			t.Errorf("took it as %+v", cfg)
		}
		// A name may be shown.
		if err != nil && strings.Contains(err.Error(), "hunter2") && !strings.Contains(err.Error(), "unknown field") && !strings.Contains(err.Error(), "already defined") {
			t.Errorf("a value shows in: %v", err)
		}
	})
}

func FuzzDurationAndSizeAreInRangeAndReadBack(f *testing.F) {
	for _, seed := range []string{"30s", "1h 30m", "1.5d", "0.00001d", "1e30d", "nand", "Forever", "-1s", "512KiB", "256MiB", "1,5MB", "0.1", "16EiB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var d, sameD duration
		if d.UnmarshalText([]byte(text)) == nil && (d <= 0 || sameD.UnmarshalText([]byte(time.Duration(d).String())) != nil || sameD != d) {
			t.Errorf("the duration %d reads back as %d", d, sameD)
		}
		var s, sameS size
		if s.UnmarshalText([]byte(text)) == nil && (s <= 0 || s > 256<<20 || sameS.UnmarshalText([]byte(strconv.Itoa(int(s)))) != nil || sameS != s) {
			t.Errorf("the size %d reads back as %d", s, sameS)
		}
	})
}

func FuzzFlagIsNeverReadAsAReference(f *testing.F) {
	for _, seed := range []string{"${A}", "$${A}", "$$${A}", "${", "${${A}}", "a$b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file:") {
			return // If this broke, it would read any file.
		}
		if got, err := literally(text).read(); err != nil || got != text {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func FuzzDatabaseURLKeepsItsPassword(f *testing.F) {
	for _, seed := range []string{"plain", "a/b", "12/", "1?", "1?a=", "#", "a@b/", "a@b?", "%"} {
		f.Add(seed, "tls=true")
	}
	f.Add("", "strict=1")
	f.Fuzz(func(t *testing.T, password, options string) {
		if u, err := parseDatabaseURL("mysql://app:" + password + "hunter2@db.example/shop"); err == nil && !takesAt.MatchString(u.RawQuery) {
			if got, _ := u.User.Password(); !strings.HasSuffix(got, "hunter2") {
				t.Errorf("the password is read as part of %q", u.Redacted())
			}
		}
		u, err := parseDatabaseURL("mysql://" + url.UserPassword("app", password).String() + "@db.example/shop?" + options)
		if err != nil {
			return
		}
		if c, err := mysqlurl.Config(u); err == nil && (c.User != "app" || c.Passwd != password || c.Addr != "db.example:3306" || c.DBName != "shop") {
			t.Errorf("read as %+v", c)
		}
	})
}

func FuzzPrintableLeavesATerminalNothingToActOn(f *testing.F) {
	for _, seed := range []string{"주문 \"1\"", "\x1b[2J", "\u202e", "\xff", "\ufffd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := printable(text)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsGraphic(r) }) || printable(got) != got || len(got) < len(text) {
			t.Errorf("got %q", got)
		}
	})
}
