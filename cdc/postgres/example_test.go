package postgres_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/handoff/handoff/cdc/postgres"
	"github.com/handoff/handoff/db/pgxdb"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/transport"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	check(err)
	defer pool.Close()

	// Unlike the pool, the source must not go through a pooler.
	source, err := postgres.New("postgres://localhost:5432/shop")
	check(err)
	check(relay.Run(ctx, pgxdb.New(pool), relay.Config{Source: source, Routes: []relay.Route{{Sink: transport.Discard}}}))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
