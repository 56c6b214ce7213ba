package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"

	"github.com/handoff/handoff/internal/testenv"
)

// postgresSettings size the server as for production, and keep checkpoints out of the measurements.
var postgresSettings = []string{"shared_buffers=1GB", "max_wal_size=16GB", "checkpoint_timeout=1h"}

// patience is how long a wait may see no progress before its run fails.
const patience = 30 * time.Second

// cleanups run last to first.
type cleanups []func() error

func (c *cleanups) onClose(cleanup func() error) { *c = append(*c, cleanup) }

func (c *cleanups) close() (err error) {
	for _, cleanup := range slices.Backward(*c) {
		err = errors.Join(err, cleanup())
	}
	*c = nil
	return err
}

// A lab is what all runs share: the servers, a temporary folder and the handoff binary.
type lab struct {
	cleanups
	size           float64
	dir            string
	postgres, nats *testenv.Server
	admin          *pgxpool.Pool

	postgresVersion, natsVersion string
	// copyStrategy makes CREATE DATABASE copy files, which is the only way before PostgreSQL 15.
	copyStrategy string
	// templates name the databases that the current scenario copies, by what they hold.
	templates map[string]string
	binary    string
}

func openLab(ctx context.Context, size float64) (_ *lab, err error) {
	l := &lab{size: size, templates: map[string]string{}}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.close())
		}
	}()
	if l.dir, err = os.MkdirTemp("", "handoff-bench-"); err != nil {
		return nil, err
	}
	l.onClose(func() error { return os.RemoveAll(l.dir) })
	if l.postgres, err = testenv.StartPostgres(testenv.PostgresOptions{Fsync: true, Settings: postgresSettings}); err != nil {
		return nil, err
	}
	l.onClose(l.postgres.Close)
	// The default limit has no room for headers beside a payload of 1 MiB.
	if l.nats, err = testenv.StartNATS("max_payload: 2MB"); err != nil {
		return nil, err
	}
	l.onClose(l.nats.Close)
	conn, err := nats.Connect(l.nats.URL)
	if err != nil {
		return nil, err
	}
	l.natsVersion = conn.ConnectedServerVersion()
	conn.Close()
	if l.admin, err = pgxpool.New(ctx, l.postgres.URL); err != nil {
		return nil, err
	}
	l.onClose(func() error { l.admin.Close(); return nil })
	return l, l.admin.QueryRow(ctx, `SELECT split_part(current_setting('server_version'), ' ', 1),
		CASE WHEN current_setting('server_version_num')::int >= 150000 THEN 'STRATEGY file_copy' ELSE '' END`).
		Scan(&l.postgresVersion, &l.copyStrategy)
}

func (l *lab) dropDatabase(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	_, err := l.admin.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)")
	return err
}

func (l *lab) dropTemplates() (err error) {
	for _, name := range l.templates {
		err = errors.Join(err, l.dropDatabase(name))
	}
	clear(l.templates)
	return err
}

// A trial is one run of one contestant. What it opens is closed when it ends.
type trial struct {
	cleanups
	lab *lab
	ctx context.Context
	// fail ends the trial from any goroutine. Its first error is the trial's.
	fail     context.CancelCauseFunc
	repeated bool
}

func (l *lab) try(ctx context.Context, c contestant, repeated bool) (f figures, err error) {
	pprof.Do(ctx, pprof.Labels("contestant", c.name), func(ctx context.Context) {
		t := &trial{lab: l, repeated: repeated}
		t.ctx, t.fail = context.WithCancelCause(ctx)
		if f, err = c.run(t); t.ctx.Err() != nil {
			err = context.Cause(t.ctx)
		}
		t.fail(nil)
		err = errors.Join(err, t.close())
	})
	return f, err
}

// scaled applies the size factor to a count.
func (t *trial) scaled(n int) int { return max(int(float64(n)*t.lab.size), 2) }

// measure times work, after a checkpoint and a garbage collection. In a CPU profile,
// work and the goroutines that it starts have the tag phase=measured.
func (t *trial) measure(work func() error) (elapsed time.Duration, err error) {
	if _, err := t.lab.admin.Exec(t.ctx, "CHECKPOINT"); err != nil {
		return 0, err
	}
	runtime.GC()
	pprof.Do(t.ctx, pprof.Labels("phase", "measured"), func(context.Context) {
		began := time.Now()
		err = work()
		elapsed = time.Since(began)
	})
	return elapsed, err
}

// rate measures work that handles n things, and returns how many that makes in a second.
func (t *trial) rate(n int, work func() error) (figures, error) {
	elapsed, err := t.measure(work)
	return figures{float64(n) / elapsed.Seconds()}, err
}

// background runs work until stop, which waits for it. An error before that fails the trial.
func (t *trial) background(work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := work(ctx); err != nil && ctx.Err() == nil {
			t.fail(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.onClose(func() error { stop(); return nil })
	return stop
}

// await polls count until it reaches want, and fails if it stands still for too long.
func (t *trial) await(what string, want int, count func() (int, error)) error {
	for last, movedAt := -1, time.Now(); ; {
		switch n, err := count(); {
		case err != nil || n >= want:
			return err
		case n != last:
			last, movedAt = n, time.Now()
		case time.Since(movedAt) > patience:
			return fmt.Errorf("%s: stuck at %d of %d for %v", what, n, want, patience)
		}
		if err := sleep(t.ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// A database is a PostgreSQL database that lasts as long as its trial.
type database struct {
	*pgxpool.Pool
	url string
}

// database returns a new, empty database.
func (t *trial) database() (*database, error) { return t.copyOf("template0") }

// prepared returns a new database as prepare leaves it. Within a scenario, prepare runs once for
// each description, and every trial gets a copy of the files.
func (t *trial) prepared(description string, prepare func(*database) error) (*database, error) {
	if !t.repeated {
		d, err := t.database()
		if err != nil {
			return nil, err
		}
		if err := prepare(d); err != nil {
			return nil, err
		}
		d.Reset() // As with a copy, no connection starts with cached plans.
		return d, nil
	}
	if t.lab.templates[description] == "" {
		name, d, err := t.createDatabase("template0")
		if err != nil {
			return nil, err
		}
		err = prepare(d)
		d.Close()
		if err != nil {
			return nil, errors.Join(err, t.lab.dropDatabase(name))
		}
		t.lab.templates[description] = name
	}
	return t.copyOf(t.lab.templates[description])
}

func (t *trial) copyOf(template string) (*database, error) {
	name, d, err := t.createDatabase(template)
	if err != nil {
		return nil, err
	}
	t.onClose(func() error {
		d.Close()
		return t.lab.dropDatabase(name)
	})
	return d, nil
}

const poolSize = 32

func (t *trial) createDatabase(template string) (name string, d *database, err error) {
	name = testenv.Name()
	statement := "CREATE DATABASE " + name + " TEMPLATE " + template
	if template != "template0" {
		statement += " " + t.lab.copyStrategy
	}
	if _, err := t.lab.admin.Exec(t.ctx, statement); err != nil {
		return "", nil, err
	}
	u, err := url.Parse(t.lab.postgres.URL)
	if err != nil {
		return "", nil, err
	}
	u.Path = "/" + name
	d = &database{url: u.String()}
	d.Pool, err = pgxpool.New(t.ctx, fmt.Sprintf("%s&pool_max_conns=%d", d.url, poolSize))
	return name, d, err
}

// expectRows fails unless the table has n rows.
func (d *database) expectRows(ctx context.Context, table string, n int) error {
	var rows int
	if err := d.QueryRow(ctx, "SELECT count(*) FROM "+table).Scan(&rows); err != nil {
		return err
	}
	return expect("rows in "+table, rows, n)
}

func expect(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("%s: %d, want %d", what, got, want)
	}
	return nil
}
