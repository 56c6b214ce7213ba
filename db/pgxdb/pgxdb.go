// Package pgxdb connects Handoff to PostgreSQL through pgx.
package pgxdb

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/handoff/handoff/db"
)

// New returns the driver for pool, which stays the caller's to close.
func New(pool *pgxpool.Pool) db.Driver[pgx.Tx] {
	return driver{conn{pool}, pool}
}

type driver struct {
	conn
	pool *pgxpool.Pool
}

func (driver) Dialect() db.Dialect    { return db.Postgres }
func (driver) Conn(tx pgx.Tx) db.Conn { return conn{tx} }
func (driver) Native(tx db.Tx) pgx.Tx { return &tx.(*transaction).native }

var _ db.LazyDriver[pgx.Tx] = driver{}

func (d driver) LazyConn(tx pgx.Tx) db.Conn {
	if native, ok := tx.(*nativeTx); ok {
		return lazyConn{native}
	}
	return d.Conn(tx)
}

// querier is what pools, connections and transactions of pgx have in common.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

type conn struct{ querier }

func (c conn) Run(ctx context.Context, statements ...db.Statement) error {
	switch len(statements) {
	case 0:
		return nil
	case 1:
		rows, err := c.Query(ctx, statements[0].SQL, statements[0].Args...)
		if err != nil {
			return err
		}
		return collect(rows, statements[0])
	}
	return c.SendBatch(ctx, queue(&pgx.Batch{}, statements)).Close()
}

func queue(batch *pgx.Batch, statements []db.Statement) *pgx.Batch {
	for _, statement := range statements {
		queued := batch.Queue(statement.SQL, statement.Args...)
		if statement.Row != nil || statement.Affected != nil {
			queued.Query(func(rows pgx.Rows) error { return collect(rows, statement) })
		}
	}
	return batch
}

func collect(rows pgx.Rows, statement db.Statement) error {
	defer rows.Close()
	if statement.Row != nil {
		current := &row{rows: rows}
		for rows.Next() {
			if err := statement.Row(current); err != nil {
				return err
			}
		}
	}
	rows.Close()
	if statement.Affected != nil {
		*statement.Affected = rows.CommandTag().RowsAffected()
	}
	return rows.Err()
}

type row struct {
	rows   pgx.Rows
	fields []pgconn.FieldDescription
}

// Scan reads integers and text straight from the wire, which is most of the work of reading the log.
func (r *row) Scan(dest ...any) error {
	if r.fields == nil {
		r.fields = r.rows.FieldDescriptions()
	}
	values := r.rows.RawValues()
	if len(values) != len(dest) {
		return errors.New("pgxdb: the number of columns and destinations differs")
	}
	for i, value := range values {
		field, target := &r.fields[i], dest[i]
		switch d := target.(type) {
		case *int64:
			switch {
			case field.Format != pgtype.BinaryFormatCode:
			case field.DataTypeOID == pgtype.Int8OID && len(value) == 8:
				*d = int64(binary.BigEndian.Uint64(value)) //nolint:gosec // Two's complement on the wire.
				continue
			case field.DataTypeOID == pgtype.Int4OID && len(value) == 4:
				*d = int64(int32(binary.BigEndian.Uint32(value))) //nolint:gosec // Likewise.
				continue
			}
		case *sql.RawBytes:
			// Only bytea in the text format differs from its bytes.
			if value == nil || field.DataTypeOID != pgtype.ByteaOID || field.Format == pgtype.BinaryFormatCode {
				*d = value
				continue
			}
			target = (*[]byte)(d)
		}
		if err := r.rows.Conn().TypeMap().Scan(field.DataTypeOID, field.Format, value, target); err != nil {
			return err
		}
	}
	return nil
}
