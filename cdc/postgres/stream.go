package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// Each side gives the other up after this much silence. reportEvery keeps a healthy stream well within it.
	silence     = 30 * time.Second
	reportEvery = 5 * time.Second
	// slotTimeout bounds the wait for open transactions that making a slot takes, during which it already holds WAL.
	slotTimeout = 10 * time.Second
)

// Follow implements cdc.Source.
func (s *Source) Follow(ctx context.Context, notice func(newest int64)) error {
	conn, table, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	start, err := startStream(ctx, conn)
	if err != nil {
		return err
	}
	notice(0)
	st := stream{table: table, notice: notice, received: start, heard: time.Now()}
	// An open transaction keeps a slot from releasing any WAL. A new slot cannot be made until it ends.
	for uint64(st.received-start) < s.renewAfter {
		if err := st.receiveAWhile(ctx, conn, start+pglogrepl.LSN(s.renewAfter)); err != nil {
			return err
		}
	}
	return nil
}

func startStream(ctx context.Context, conn *pgconn.PgConn) (pglogrepl.LSN, error) {
	// Giving up sends a cancel request, which drops the unfinished slot.
	ctx, cancel := context.WithTimeout(ctx, slotTimeout)
	defer cancel()
	name := "handoff_" + strings.ToLower(rand.Text())
	slot, err := pglogrepl.CreateReplicationSlot(ctx, conn, name, "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "NOEXPORT_SNAPSHOT"})
	if errors.Is(err, context.DeadlineExceeded) {
		return 0, errors.New("a replication slot cannot be made until a long transaction has ended")
	}
	if err != nil {
		return 0, fmt.Errorf("making a replication slot: %w", err)
	}
	start, err := pglogrepl.ParseLSN(slot.ConsistentPoint)
	if err != nil {
		return 0, err
	}
	return start, pglogrepl.StartReplication(ctx, conn, name, start, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	})
}

// A stream keeps two numbers, however large a transaction is.
type stream struct {
	table    uint32
	notice   func(int64)
	received pglogrepl.LSN
	heard    time.Time
	// newest is the highest seq so far. One below it that the relay cannot see yet is a hole, which it watches anyway.
	newest  int64
	changed bool // in the current transaction
}

// receiveAWhile takes messages until a report is due or the stream has reached end, and then reports.
func (s *stream) receiveAWhile(ctx context.Context, conn *pgconn.PgConn, end pglogrepl.LSN) error {
	while, cancel := context.WithTimeout(ctx, reportEvery)
	defer cancel()
	for asked := false; !asked && s.received < end; {
		message, err := conn.ReceiveMessage(while)
		if err != nil && ctx.Err() == nil && while.Err() != nil {
			break
		}
		if err != nil {
			return err
		}
		s.heard = time.Now()
		switch m := message.(type) {
		case *pgproto3.CopyData:
			asked, err = s.take(m.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server ended the stream")
		}
		if err != nil {
			return err
		}
	}
	if time.Since(s.heard) > silence {
		return fmt.Errorf("the server has said nothing for %s", silence)
	}
	// Nothing received is ever needed again, so all of it counts as flushed.
	return pglogrepl.SendStandbyStatusUpdate(ctx, conn, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: s.received, ReplyRequested: while.Err() != nil,
	})
}

// take reads one message, and reports whether the server asks for an answer.
func (s *stream) take(data []byte) (asked bool, err error) {
	switch {
	case len(data) > 0 && data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		s.received = max(s.received, keepalive.ServerWALEnd)
		return keepalive.ReplyRequested, err
	case len(data) == 0 || data[0] != pglogrepl.XLogDataByteID:
		return false, nil
	}
	record, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return false, err
	}
	message, err := pglogrepl.Parse(record.WALData)
	switch m := message.(type) {
	case *pglogrepl.InsertMessage:
		if m.RelationID == s.table && len(m.Tuple.Columns) > 0 {
			seq, _ := strconv.ParseInt(string(m.Tuple.Columns[0].Data), 10, 64)
			s.newest, s.changed = max(s.newest, seq), true
		}
	case *pglogrepl.TruncateMessage:
		s.newest, s.changed = 0, true
	case *pglogrepl.CommitMessage:
		if s.received = max(s.received, m.TransactionEndLSN); s.changed {
			s.changed = false
			s.notice(s.newest)
		}
	}
	return false, err
}
