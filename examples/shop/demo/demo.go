// Package demo runs the shop among faults, and tells what becomes of each write. It is not for copying:
// the shop knows nothing of it.
package demo

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/handoff/handoff/console"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/db/sqlite"
	"github.com/handoff/handoff/examples/shop"
)

// DatabaseFile is the name of the SQLite file in the demo's directory.
const DatabaseFile = "shop.db"

type demo struct {
	db *sql.DB
	*story
}

// Run serves the shop on listener until ctx ends, with the console at /console/, and closes the listener.
// It keeps its data in dir, calls opened once that is open, and prints each step of each write to out.
func Run(ctx context.Context, listener net.Listener, dir string, access console.Options, out io.Writer, opened func()) (err error) {
	defer func() { _ = listener.Close() }()
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	pool, err := sqlite.Open(ctx, filepath.Join(dir, DatabaseFile))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pool.Close()) }()
	opened()
	d := &demo{pool, &story{terminal: log.New(out, "", log.Ltime)}}
	return shop.Run(ctx, listener, pool, shop.Options{
		Logger:          d.warnings(),
		Mail:            func(text string) { d.say("mail", text) },
		AroundWarehouse: d.flaky,
		AroundShop: func(next http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.HandleFunc("GET /demo/writes", d.serveWrites)
			mux.HandleFunc("POST /demo/fix-warehouse", d.fixWarehouse)
			mux.Handle("/console/", console.New(sqldb.New(pool, db.SQLite), access))
			mux.Handle("/api/", d.faulty(next))
			mux.Handle("/", next)
			return mux
		},
	})
}
