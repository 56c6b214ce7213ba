//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db"
	"github.com/handoff/handoff/idempotency"
	"github.com/handoff/handoff/internal/testapp"
)

// The application is two services, each with its own database. The bank takes money from an account, and the
// ledger adds it to the account of the same number there. No constraint keeps either from doing so twice.

const (
	topic          = "transfers"
	openingBalance = 1_000_000_000
)

// A move is a row of either service, and the payload of the event. Version counts the account's debits.
type move struct{ ID, Account, Version, Amount, Receipt int64 }

var errHiccup = errors.New("a failure on purpose, after the writes")

func createTables(a *testapp.App, accounts int, balance int64) {
	serial := map[db.Dialect]string{db.Postgres: "bigserial", db.MySQL: "bigint AUTO_INCREMENT", db.SQLite: "integer"}[a.Dialect]
	rows := make([]string, accounts)
	for id := range rows {
		rows[id] = fmt.Sprintf("(%d, %d, 0)", id, balance)
	}
	a.Must(a.Box.Migrate(a.Context()))
	a.Exec(`CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint, version bigint)`)
	a.Exec(`CREATE TABLE moves (n ` + serial + ` PRIMARY KEY, id bigint, account bigint, version bigint, amount bigint, receipt bigint)`)
	a.Exec(`INSERT INTO accounts VALUES ` + strings.Join(rows, ", "))
}

const intoMoves = `INSERT INTO moves (id, account, version, amount, receipt) `

func statement(dialect db.Dialect, sql string, args ...any) db.Statement {
	for i := 1; dialect == db.Postgres && i <= len(args); i++ {
		sql = strings.Replace(sql, "?", "$"+strconv.Itoa(i), 1)
	}
	return db.Statement{SQL: sql, Args: args}
}

// debit writes first and refuses afterwards, so that a refusal or a failure has something to undo.
func debit(a *testapp.App) idempotency.Handler[db.Tx] {
	return func(w http.ResponseWriter, r *http.Request, tx db.Tx) error {
		var m move
		if err := json.NewDecoder(r.Body).Decode(&m); err != nil {
			return err
		}
		m.Receipt = rand.Int64N(1 << 53)
		insert := statement(a.Dialect, intoMoves+`SELECT ?, id, version, ?, ? FROM accounts WHERE id = ? RETURNING version`, m.ID, m.Amount, m.Receipt, m.Account)
		insert.Row = func(row db.Row) error { return row.Scan(&m.Version) }
		update := statement(a.Dialect, `UPDATE accounts SET balance = balance - ?, version = version + 1 WHERE id = ?`, m.Amount, m.Account)
		if err := tx.Run(r.Context(), update, insert); err != nil {
			return err
		}
		if err := a.Box.Enqueue(r.Context(), tx, handoff.JSON(topic, strconv.FormatInt(m.Account, 10), "Debited", m)); err != nil {
			return err
		}
		switch {
		case m.Amount > openingBalance:
			return idempotency.Refuse(http.StatusUnprocessableEntity, "The account does not have that much.")
		case rand.IntN(2000) == 0:
			return errHiccup
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		return json.NewEncoder(w).Encode(m)
	}
}

// credit locks the account before it inserts, so the numbers of an account's moves are in the order of their commits.
func credit(ctx context.Context, dialect db.Dialect, tx db.Tx, e handoff.Event) error {
	var m move
	if err := json.Unmarshal(e.Payload, &m); err != nil {
		return err
	}
	err := tx.Run(ctx,
		statement(dialect, `UPDATE accounts SET balance = balance + ?, version = CASE WHEN version < ? THEN ? ELSE version END WHERE id = ?`,
			m.Amount, m.Version, m.Version, m.Account),
		statement(dialect, intoMoves+`VALUES (?, ?, ?, ?, ?)`, m.ID, m.Account, m.Version, m.Amount, m.Receipt))
	if err == nil && rand.IntN(5000) == 0 {
		return errHiccup
	}
	return err
}
