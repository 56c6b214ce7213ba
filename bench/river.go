package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/internal/event"
)

const (
	riverName     = "River"
	riverWorkers  = 2000
	riverCooldown = time.Millisecond
)

var riverSystem = system{
	name: riverName, table: "river_job", serial: "id",
	open: func(d *database, tune tuning) (outbox, error) {
		// An inserting client sends NOTIFY at most once in its cooldown. That wakes workers sooner and slows writers,
		// so for throughput it keeps the long default and the workers poll.
		config := &river.Config{Logger: warnings}
		if tune == forLatency {
			config.FetchCooldown = riverCooldown
		}
		inserter, err := river.NewClient(riverpgxv5.New(d.Pool), config)
		return riverOutbox{inserter, tune}, err
	},
}

// riverArgs hold the payload as a string, since jsonb would rewrite an object.
type riverArgs struct {
	ID      string `json:"id"`
	Topic   string `json:"topic"`
	Key     string `json:"key"`
	Type    string `json:"type"`
	Payload string `json:"payload"`
}

func (riverArgs) Kind() string { return "publish" }

type riverOutbox struct {
	inserter *river.Client[pgx.Tx]
	tune     tuning
}

func (r riverOutbox) migrate(ctx context.Context) error {
	migrator, err := rivermigrate.New(r.inserter.Driver(), &rivermigrate.Config{Logger: warnings})
	if err != nil {
		return err
	}
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	return err
}

func (r riverOutbox) enqueue(ctx context.Context, tx pgx.Tx, events ...handoff.Event) (err error) {
	jobs := make([]river.InsertManyParams, len(events))
	for i, e := range events {
		jobs[i].Args = riverArgs{event.NewID(), e.Topic, e.Key, e.Type, string(e.Payload)}
	}
	if len(jobs) == 1 {
		_, err = r.inserter.InsertTx(ctx, tx, jobs[0].Args, nil)
	} else {
		_, err = r.inserter.InsertManyFastTx(ctx, tx, jobs)
	}
	return err
}

func (r riverOutbox) relay(ctx context.Context, to *destination) error {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[riverArgs]) error {
		a := &job.Args
		return to.send(ctx, &handoff.Event{
			ID: a.ID, Topic: a.Topic, Key: a.Key, Type: a.Type, ContentType: contentType,
			Payload: []byte(a.Payload), Seq: job.ID, Time: job.CreatedAt,
		})
	}))
	client, err := river.NewClient(r.inserter.Driver(), &river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: riverWorkers}},
		Workers: workers, Logger: warnings, FetchCooldown: riverCooldown, FetchPollInterval: r.tune.poll(),
		JobTimeout: -1, // Saves timers for each job.
	})
	if err != nil {
		return err
	}
	// The end of Start's context would cancel the jobs; Stop lets them finish and be recorded.
	if err := client.Start(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	<-ctx.Done()
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return client.Stop(stopping)
}
