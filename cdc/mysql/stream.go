package mysql

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

const (
	heartbeat = 5 * time.Second
	silence   = 30 * time.Second
)

// Follow implements cdc.Source.
func (s *Source) Follow(ctx context.Context, notice func(newest int64)) error {
	start, err := s.locate(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	st := &stream{database: s.config.DBName, notice: notice}
	config := replication.BinlogSyncerConfig{
		// Two streams with one id would throw each other out. Real servers' ids tend to be small.
		ServerID: 1<<31 | rand.Uint32(), //nolint:gosec // It needs no secrecy.
		Flavor:   protocol.MySQLFlavor,
		Host:     s.config.Addr, User: s.config.User, Password: s.config.Passwd, TLSConfig: s.config.TLS,
		HeartbeatPeriod: heartbeat, ReadTimeout: silence, DisableRetrySync: true, DiscardGTIDSet: true,
		Dialer: dialOnce(ctx), Logger: slog.New(slog.DiscardHandler),
		RowsEventDecodeFunc: st.decode, SynchronousEventHandler: st,
	}
	if start.mariaDB {
		config.Flavor = protocol.MariaDBFlavor
	}
	syncer := replication.NewBinlogSyncer(config)
	defer syncer.Close()
	defer cancel()
	streamer, err := syncer.StartSync(protocol.Position{Name: start.file, Pos: start.offset})
	if err == nil {
		_, err = streamer.GetEvent(ctx) // Events go to the handler, so this waits for the end.
	}
	if refusal, ok := errors.AsType[*protocol.MyError](err); ok && (refusal.Code == specificAccessDenied || refusal.Code == accessDenied) {
		return start.needsGrant()
	}
	return err
}

// dialOnce gives the library one connection, which ends with ctx. It would open another to KILL the first by its id,
// and after a restart or failover that id is somebody else's.
func dialOnce(ctx context.Context) func(context.Context, string, string) (net.Conn, error) {
	dialed := false
	return func(_ context.Context, network, address string) (net.Conn, error) {
		if dialed {
			return nil, net.ErrClosed
		}
		dialed = true
		conn, err := (&net.Dialer{Timeout: silence}).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

// A stream keeps one number, however large a transaction is.
type stream struct {
	database string
	notice   func(int64)
	up       bool
	// newest is the id of the current transaction's last row. Transactions become visible in the binlog's order.
	newest int64
}

// decode leaves all rows but new events as bytes.
func (s *stream) decode(rows *replication.RowsEvent, data []byte) error {
	at, err := rows.DecodeHeader(data)
	if err != nil || rows.Type() != replication.EnumRowsEventTypeInsert ||
		string(rows.Table.Table) != "handoff_events" || string(rows.Table.Schema) != s.database {
		return err
	}
	return rows.DecodeData(at, data)
}

// HandleEvent implements [replication.EventHandler].
func (s *stream) HandleEvent(event *replication.BinlogEvent) error {
	if !s.up {
		s.up = true
		s.notice(0)
	}
	switch e := event.Event.(type) {
	case *replication.TransactionPayloadEvent:
		for _, inner := range e.Events {
			if err := s.HandleEvent(inner); err != nil {
				return err
			}
		}
	case *replication.RowsEvent:
		if len(e.Rows) > 0 {
			s.newest, _ = e.Rows[len(e.Rows)-1][0].(int64)
		}
	case *replication.XIDEvent, *replication.QueryEvent:
		// A statement can end a transaction too, as XA END does. The relay polls until the row shows.
		if s.newest != 0 {
			s.notice(s.newest)
			s.newest = 0
		}
	}
	return nil
}
