package store

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/handoff/handoff/db"
)

// Pending rows are read in one snapshot, since a second one could show a key's later row first. Then they are locked
// without waiting. One that somebody else has locked holds back the later rows of its key, and nothing else.

const (
	// adoptBytes bounds the payloads of one step, which keeps its transaction short.
	adoptBytes = 16 << 20
	// firstStride is few rows, since each is measured and may be large.
	firstStride = 256
	// maxHeldKeys bounds the keys that one step passes over.
	maxHeldKeys = 20_000
)

// A Move is the result of one step of adopting.
type Move struct {
	Moved int64
	// More says that another step may find more, and Busy that another process is taking a step.
	More, Busy bool
	// Held counts the keys that wait for a row which another transaction has locked.
	Held int
}

type candidate struct {
	handle     any
	lane, size int64
}

// Move copies the first pending rows to the log and marks them, in one transaction. It is for one goroutine at a time.
func (a *Adoption) Move(ctx context.Context) (Move, error) {
	move, err := a.move(ctx)
	return move, a.explain(ctx, err, `GRANT SELECT, UPDATE ON %s TO %s`)
}

func (a *Adoption) move(ctx context.Context) (move Move, err error) {
	// A look without any lock, so that an idle relay writes nothing.
	if waiting, err := a.exists(ctx, a.pending); err != nil || !waiting {
		return move, err
	}
	tx, mine, err := a.takeTurn(ctx)
	if err != nil {
		return move, err
	}
	defer tx.Rollback()
	if !mine {
		return Move{Busy: true}, nil
	}
	var (
		handles []any
		held    = map[int64]bool{}
	)
	for move.More = true; len(handles) == 0 && move.More && len(held) < maxHeldKeys; {
		var rows []candidate
		if rows, move.More, err = a.candidates(ctx, tx, held); err != nil {
			return move, err
		}
		if handles, err = a.lock(ctx, tx, rows, held); err != nil {
			return move, err
		}
	}
	if len(handles) == 0 {
		return Move{Held: len(held)}, nil
	}
	var (
		marked          int64
		columns, values = a.copied("")
		table, chosen   = a.byHandle(handles)
	)
	if err := tx.Run(ctx,
		counting(a.s.statement(`INSERT INTO handoff_events (?) SELECT ? FROM ? WHERE ? ?`, raw(columns), raw(values), table, chosen, a.orderBy()), &move.Moved),
		counting(a.s.statement(`UPDATE ? SET ? = ? WHERE ?`, table, raw(a.sql.quote(a.marker.name)), raw(a.done), chosen), &marked),
	); err != nil {
		return Move{}, err
	}
	// A trigger or a second row with the same id could otherwise lose an event, or send it for ever.
	var left int64
	if err := tx.Run(ctx, scanning(a.s.statement(`SELECT count(*) FROM ? WHERE ? AND ?`, table, chosen, a.stillPending()), &left)); err != nil {
		return Move{}, err
	}
	if marked != move.Moved || left > 0 {
		return Move{}, fmt.Errorf("of %d rows %d were marked and %d stayed pending, so none was taken; see whether a trigger or rule changes updates of %s",
			move.Moved, marked, left, a.marker.name)
	}
	if err := tx.Commit(ctx); err != nil {
		return Move{}, err
	}
	move.Held = len(held)
	return move, nil
}

// takeTurn begins a transaction, and reports whether no other process is moving the table's rows.
// That only saves work: the rows' locks are the guarantee.
func (a *Adoption) takeTurn(ctx context.Context) (tx db.Tx, mine bool, err error) {
	if a.s.tryLock == "" {
		tx, err = a.s.begin(ctx, db.Statement{SQL: `UPDATE handoff_log SET id = id WHERE FALSE`})
		return tx, true, err
	}
	name := int64(hashOf("adopt "+a.Table.Name) >> 1)
	lock := scanning(a.s.statement(`SELECT `+a.s.tryLock, name), &mine)
	if a.s.unlock != "" {
		lock.Undo = new(a.s.statement(a.s.unlock, name))
	}
	tx, err = a.s.begin(ctx, lock)
	return tx, mine, err
}

func hashOf(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text)) // It never fails.
	return h.Sum64()
}

func (a *Adoption) exists(ctx context.Context, condition string) (found bool, err error) {
	err = a.s.read(ctx, func(conn db.Conn) error {
		return conn.Run(ctx, scanning(db.Statement{SQL: `SELECT EXISTS (SELECT 1 FROM ` + a.table() + ` WHERE ` + condition + `)`}, &found))
	})
	return found, err
}

func (a *Adoption) orderBy() fragment {
	if len(a.order) == 0 {
		return raw("")
	}
	// With the table's name, so that it cannot mean a column of the result.
	return raw(`ORDER BY ` + a.sql.quote(a.name) + `.` + strings.Join(a.order, `, `+a.sql.quote(a.name)+`.`))
}

// lane is a hash of a row's topic and key. A keyless row has one of its own.
func (a *Adoption) lane() string {
	if a.sql.lane == "" {
		return `0`
	}
	text := func(f field) string { return a.sql.text(a.sql.quote(f.name), f.class, 256) }
	name := text(a.handle)
	if a.key.name != "" {
		name = `coalesce(nullif(` + text(a.key) + `, ''), ` + name + `)`
	}
	if a.topic.name != "" {
		name = `concat_ws(' ', ` + text(a.topic) + `, ` + name + `)`
	}
	return fmt.Sprintf(a.sql.lane, name)
}

// candidates returns the first pending rows outside the held lanes.
func (a *Adoption) candidates(ctx context.Context, tx db.Conn, held map[int64]bool) (rows []candidate, more bool, err error) {
	free := raw(`TRUE`)
	if len(held) > 0 {
		free = splice(`NOT (?)`, a.s.in(a.lane(), columnOf("value", slices.Collect(maps.Keys(held)), func(v int64) int64 { return v })))
	}
	var (
		c    candidate
		size int64
	)
	statements := []db.Statement{eachRow(a.s.statement(`?`, a.firstPending(free)), func() {
		if size < adoptBytes {
			rows, size = append(rows, c), size+c.size
		}
	}, &c.handle, &c.lane, &c.size)}
	if a.sql.shunSort != "" && slices.ContainsFunc(a.indexes, a.givesPending) {
		statements = []db.Statement{{SQL: a.sql.shunSort}, statements[0], {SQL: a.sql.allowSort}}
	}
	err = tx.Run(ctx, statements...)
	if more = len(rows) == a.stride || size >= adoptBytes; more {
		a.stride = min(4*len(rows), int(2*adoptBytes*int64(len(rows))/max(size, 1))+1, a.sql.rows)
	}
	return rows, more, err
}

// firstPending selects the handle, lane and size of a step's worth of the pending rows that pass the test.
func (a *Adoption) firstPending(test fragment) fragment {
	columns := splice(`? AS h, ? AS l, coalesce(?, 0) AS s`, a.selectHandle(), raw(a.lane()), raw(a.sql.size(a.sql.quote(a.name)+`.`+a.sql.quote(a.payload.name), a.payload.class)))
	limit := raw(fmt.Sprint(`LIMIT `, a.stride))
	first := func(pending string) fragment {
		return splice(`SELECT ? FROM ? WHERE ? AND ? ? ?`, columns, raw(a.table()), raw(pending), test, a.orderBy(), limit)
	}
	if !a.readsEachStatus() || len(a.order) == 0 {
		return first(a.pending)
	}
	var names []string
	for i, column := range a.order {
		names = append(names, fmt.Sprint("o", i))
		columns = splice(`?, ?`, columns, raw(column+` AS `+names[i]))
	}
	var parts []fragment
	for _, status := range a.statuses {
		parts = append(parts, splice(`SELECT * FROM (?) part`, first(status)))
	}
	return splice(`SELECT h, l, s FROM (?) parts ORDER BY `+strings.Join(names, ", ")+` ?`, join(" UNION ALL ", parts), limit)
}

func (a *Adoption) selectHandle() fragment {
	return raw(fmt.Sprintf(a.sql.handle, a.sql.quote(a.handle.name)))
}

// lock returns the handles of the rows that may be moved now, and adds the lanes of the others to held.
func (a *Adoption) lock(ctx context.Context, tx db.Conn, rows []candidate, held map[int64]bool) ([]any, error) {
	handles := make([]any, 0, len(rows))
	for _, row := range rows {
		handles = append(handles, row.handle)
	}
	if len(rows) == 0 || a.sql.lockRows == "" {
		return handles, nil
	}
	var (
		handle        any
		locked        = make(map[any]int, len(rows))
		table, chosen = a.byHandle(handles)
	)
	if err := tx.Run(ctx, eachRow(a.s.statement(`SELECT ? FROM ? WHERE ? AND ?`+a.sql.lockRows, a.selectHandle(), table, chosen, a.stillPending()),
		func() { locked[bytesAsText(handle)]++ }, &handle)); err != nil {
		return nil, err
	}
	handles = handles[:0]
	for _, row := range rows {
		if locked[bytesAsText(row.handle)] == 0 {
			held[row.lane] = true
		} else if !held[row.lane] {
			handles = append(handles, row.handle)
		}
	}
	return handles, nil
}

func bytesAsText(value any) any {
	if raw, ok := value.([]byte); ok {
		return string(raw)
	}
	return value
}

// stillPending tests rows that are found by their handles. Where those have an index, it hides the test
// from the planner, which with old statistics would walk all pending rows instead.
func (a *Adoption) stillPending() fragment {
	if a.handleIndex() == "" {
		return raw(a.pending)
	}
	return raw(`(` + a.pending + `) IS TRUE`)
}

// byHandle returns the table, and a test for the rows with these handles.
func (a *Adoption) byHandle(handles []any) (table, chosen fragment) {
	values := slices.Clone(handles)
	if a.s.name == db.Postgres || a.s.name == db.MySQL && a.handle.class != binaryClass {
		for i, handle := range handles {
			values[i] = bytesAsText(handle)
		}
	}
	column := raw(a.sql.quote(a.handle.name))
	if a.s.name == db.Postgres {
		chosen = splice(`? = ANY (?)`, column, arrayText(values)) // The array takes the column's type.
	} else {
		chosen = splice(`? IN (?)`, column, fragment{placeholderList(len(values)), values})
	}
	if !a.handle.primary {
		chosen = splice(`? AND ?`, chosen, a.stillPending())
	}
	if index := a.handleIndex(); index != "" && a.sql.forceIndex != "" {
		return raw(a.table() + fmt.Sprintf(a.sql.forceIndex, a.sql.quote(index))), chosen
	}
	return raw(a.table()), chosen
}

// CheckValues refuses a status column whose values were not given, and are not the usual ones.
func (a *Adoption) CheckValues(ctx context.Context) error {
	if !a.guessedValues {
		return nil
	}
	// As text, since an enum may not have these values.
	status := a.sql.text(a.sql.quote(a.marker.name), a.marker.class, 256)
	usual, err := a.exists(ctx, status+` IN ('READY', 'PUBLISHED')`)
	var others bool
	if err == nil && !usual {
		others, err = a.exists(ctx, `TRUE`)
	}
	if others {
		return fmt.Errorf("table %q %w", a.Table.Name, unfit("no row's %s is READY or PUBLISHED; set pending and done to the values that it has", a.marker.name))
	}
	return a.explain(ctx, err, `GRANT SELECT, UPDATE ON %s TO %s`)
}

// denied matches the words of PostgreSQL and MySQL.
var denied = regexp.MustCompile(`42501|permission denied|must be owner|Error 114[23] `)

// explain names the table in an error, and for a missing privilege adds the statement that grant makes of table and account.
func (a *Adoption) explain(ctx context.Context, err error, grant string) error {
	if err == nil {
		return nil
	}
	if text := err.Error(); denied.MatchString(text) && strings.Contains(text, a.name) {
		_, account, lookErr := a.whereabouts(ctx)
		if lookErr != nil {
			return errors.Join(err, lookErr)
		}
		err = fmt.Errorf("%w; have an administrator run: %s", err, fmt.Sprintf(grant, a.table(), account))
	}
	return fmt.Errorf("table %q: %w", a.Table.Name, err)
}

func (a *Adoption) whereabouts(ctx context.Context) (logSchema, account string, err error) {
	err = a.s.pool.Run(ctx, scanning(db.Statement{SQL: a.sql.whereabouts}, &logSchema, &account))
	return logSchema, account, err
}
