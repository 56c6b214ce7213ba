package main

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db/pgxdb"
)

const (
	manyClaims  = 5_000_000
	crowdedName = "Handoff, 5 million claims"
)

// A claimsRun measures on a database that has Handoff's tables and the orders.
type claimsRun func(t *trial, d *database, box *handoff.Outbox[pgx.Tx]) (figures, error)

func (run claimsRun) fresh(t *trial) (figures, error) {
	d, _, err := shop(t, handoffSystem, forThroughput)
	if err != nil {
		return nil, err
	}
	return run(t, d, handoff.New(pgxdb.New(d.Pool)))
}

// crowded runs among many stored claims, of which the oldest tenth has expired. It fails unless some of those go meanwhile.
func (run claimsRun) crowded(t *trial) (figures, error) {
	n := t.scaled(manyClaims)
	d, err := t.prepared(fmt.Sprint("claims", n), func(d *database) error {
		_, err := handoffSystem.install(t.ctx, d, forThroughput)
		for _, statement := range []string{createOrders, fmt.Sprintf(`INSERT INTO handoff_claims
			SELECT hashint8extended(i, 1), hashint8extended(i, 2), i, i, CASE WHEN i <= %d THEN i ELSE 4e15 + i END, convert_to(md5(i::text) || md5(i::text), 'UTF8')
			FROM generate_series(1::bigint, %d) i`, max(n/10, 1), n), `VACUUM ANALYZE handoff_claims`} {
			if err == nil {
				_, err = d.Exec(t.ctx, statement)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	f, err := run(t, d, handoff.New(pgxdb.New(d.Pool)))
	if err != nil {
		return nil, err
	}
	var oldest int
	if err := d.QueryRow(t.ctx, `SELECT min(expires_at) FROM handoff_claims`).Scan(&oldest); err != nil || oldest > 1 {
		return f, err
	}
	return nil, errors.New("no claim has expired")
}

var keepsUpWhenCrowded = target{what: "with 5 million claims ÷ with none", value: ratio(0, crowdedName, handoffName), atLeast: 0.8}
