package gormdb_test

import (
	"context"
	"log"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/db/gormdb"
)

func ExampleNew() {
	ctx := context.Background()
	handle, err := gorm.Open(postgres.Open("postgres://localhost/shop"))
	check(err)
	driver, err := gormdb.New(handle)
	check(err)
	box := handoff.New(driver)
	check(box.Migrate(ctx))

	check(handle.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Table("orders").Where("id = ?", 42).Update("paid", true).Error; err != nil {
			return err
		}
		return box.Enqueue(ctx, tx, handoff.JSON("orders", "42", "OrderPaid", nil))
	}))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
