package mysql_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/handoff/handoff/cdc/mysql"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/db/sqldb"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/transport"
)

func ExampleNew() {
	pool, err := sql.Open("mysql", "relay@tcp(localhost)/shop")
	check(err)
	defer func() { check(pool.Close()) }()

	source, err := mysql.New("mysql://relay@localhost/shop")
	check(err)
	config := relay.Config{Source: source, Routes: []relay.Route{{Sink: transport.Discard}}}
	check(relay.Run(context.Background(), sqldb.New(pool, db.MySQL), config))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
