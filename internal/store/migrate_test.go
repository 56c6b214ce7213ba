package store_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/handoff/handoff/internal/store"
	"github.com/handoff/handoff/internal/testenv"
)

func TestManyProcessesMigrateAtOnce(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		var (
			all      sync.WaitGroup
			migrated atomic.Int64
		)
		stores := []*store.Store{store.New(d.Pool), store.New(d.Pool)}
		for range 6 {
			stores = append(stores, store.New(testenv.Open(t, d.URL).Pool))
		}
		for _, s := range stores {
			all.Go(func() {
				if found, err := s.Migrate(t.Context()); err != nil {
					t.Error(err)
				} else if found == 0 {
					migrated.Add(1)
				}
			})
		}
		all.Wait()
		if err := stores[0].CheckSchema(t.Context()); err != nil || migrated.Load() != 1 {
			t.Fatalf("%d processes migrated: %v", migrated.Load(), err)
		}
	})
}
