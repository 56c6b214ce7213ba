package main

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/transport"
)

// sinkOf opens the sink of a file's only route.
func sinkOf(t *testing.T, route string) (transport.Sink, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "handoff.yaml")
	testenv.Require(t, os.WriteFile(path, []byte("routes:\n- "+strings.ReplaceAll(route, "\n", "\n  ")), 0o600))
	cfg, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	sink, err := openSink(cfg.Routes[0])
	if err == nil {
		t.Cleanup(func() { closeSink(sink) })
	}
	return sink, err
}

func secretFile(t *testing.T, text string) (reference string, save func(string)) {
	path := filepath.Join(t.TempDir(), "secret")
	save = func(text string) { testenv.Require(t, os.WriteFile(path, []byte(text), 0o600)) }
	save(text)
	return "${file:" + path + "}", save
}

func TestEachSchemeHasItsSink(t *testing.T) {
	for to, want := range map[string]string{
		"KAFKA://u:hunter2@a,b?sasl=plain":          "kafka://a:9092",
		"amqps://u:hunter2@a,b/shop?exchange=event": "amqps://a:5671/shop?exchange=event",
		"redis://:hunter2@a/0":                      "redis://a:6379",
		"https://u:hunter2@a/hooks/{topic}":         "https://a/hooks/***",
	} {
		if sink, err := sinkOf(t, "to: "+to); err != nil || sink.Destination() != want {
			t.Errorf("%s: %v, want %s", to, err, want)
		}
	}
}

func TestMistakenRouteSettingsAreRefused(t *testing.T) {
	for route, want := range map[string]string{
		"to: kafka://a\nreplicas: 1":                  "replicas is for Redis",
		"to: http://a\ntarget: b":                     "not for webhooks",
		"to: redis://a\ntarget: {topic}":              "put it in quotes",
		"to: redis://a\ntarget: '{tpoic}'":            "the placeholders are",
		"to: redis://a\ntls: {cert: a.pem}":           "both cert and key",
		"to: redis://a\ntls: {cacert: a.pem}":         `unknown field "cacert"`,
		"to: redis://a\npassword: ${file:/not/there}": "line 3",
		"to: redis://a\ntarget: {topic}.{type}":       "in quotes",
		"to: kafka://a\nreplicas: '1'":                "replicas is for Redis",
		"to: http://a\ntls: {}":                       "https",
	} {
		if _, err := sinkOf(t, route); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", route, err, want)
		}
	}
}

func TestFlagIsNoTemplateForSecrets(t *testing.T) {
	for _, text := range []string{"a${HOME}", "$${x}", "$$${x}$", "${a${b}}", "${"} {
		if got, err := literally(text).read(); got != text || err != nil {
			t.Errorf("%q became %q, %v", text, got, err)
		}
	}
}

func TestBrokerPasswordIsReadAgain(t *testing.T) {
	server := testenv.OwnRedis(t, "requirepass new")
	password, save := secretFile(t, "old")
	for _, route := range []string{"to: " + server.URL + "\npassword: " + password, "to: " + testenv.WithUser(server.URL, ":"+password)} {
		save("old")
		sink, err := sinkOf(t, route+"\ntarget: shop.{topic}")
		testenv.Require(t, err)
		testenv.WantOutage(t, testenv.Send(t.Context(), sink, testenv.Event("orders"))[0], true, "WRONGPASS")
		save("new\n")
		testenv.Require(t, testenv.Send(t.Context(), sink, testenv.Event("orders"))[0])
	}
	client := testenv.Closing(t, goredis.NewClient(&goredis.Options{Addr: server.Addr, Password: "new"}), nil)
	if n, err := client.XLen(t.Context(), "shop.orders").Result(); n != 2 {
		t.Errorf("the stream has %d entries: %v", n, err)
	}
}

func TestWebhookTokenIsReadAgainOverPrivateTLS(t *testing.T) {
	files, got := testenv.Certificates(t), make(chan string, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		got <- r.Header.Get("Authorization") + " " + r.Header.Get("X-Type")
	}))
	server.TLS = testenv.ServerTLS(t, files)
	server.StartTLS()
	t.Cleanup(server.Close)
	token, save := secretFile(t, "first")
	sink, err := sinkOf(t, fmt.Sprintf("to: %s\ntls: {ca: %s, cert: %s, key: %s}\nheaders:\n  Authorization: Bearer %s\n  X-Type: '{type}'",
		server.URL, files.CA, files.Cert, files.Key, token))
	testenv.Require(t, err)
	for _, text := range []string{"old", "{key}"} {
		save(text)
		testenv.Require(t, testenv.Send(t.Context(), sink, testenv.Event("orders"))[0])
		if headers := <-got; headers != "Bearer "+text+" OrderCreated" {
			t.Errorf("the headers are %q", headers)
		}
	}
}

func TestDatabaseLoginIsReadAgain(t *testing.T) {
	u, err := url.Parse(testenv.Postgres(t))
	testenv.Require(t, err)
	password, _ := u.User.Password()
	login := url.UserPassword(u.User.Username(), cmp.Or(password, "any")).String()
	reference, save := secretFile(t, login)
	u.User = nil
	var cfg config
	testenv.Require(t, decodeYAML([]byte("DB: "+testenv.WithUser(u.String(), reference)), &cfg))
	pool, closePool, err := openDatabase(t.Context(), string(cfg.DB), access{connections: 1, asWritten: cfg.dbAsWritten})
	testenv.Require(t, err)
	defer closePool()
	cfg.Source = "cdc"
	source, err := openSource(cfg)
	testenv.Require(t, err)
	save("stranger:hunter2")
	if err := pool.Run(t.Context(), db.Statement{SQL: "SELECT 1"}); err == nil || !strings.Contains(err.Error(), "stranger") {
		t.Errorf("the first connection of the pool came to %v", err)
	}
	if err := source.Check(t.Context()); err == nil || !strings.Contains(err.Error(), "stranger") {
		t.Errorf("the connection for the change log came to %v", err)
	}
	save(login)
	testenv.Require(t, pool.Run(t.Context(), db.Statement{SQL: "SELECT 1"}))
}

func TestPresetFlagLeavesOtherRoutesAlone(t *testing.T) {
	cfg, err := (&relayCommand{Preset: "debezium", To: []string{"kafka://localhost", "discard:"}, Route: []string{"a", "b"}}).settings()
	if testenv.Require(t, err); cfg.Routes[0].Target == "" || cfg.Routes[1].Target != "" {
		t.Errorf("the routes are %+v", cfg.Routes)
	}
}
