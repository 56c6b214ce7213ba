package cdc_test

import (
	"context"
	"fmt"
	"log"

	"github.com/handoff/handoff/cdc"
	"github.com/handoff/handoff/cdc/postgres"
)

// A source can be checked before a deployment. The relay takes it as relay.Config.Source.
func ExampleSource() {
	var source cdc.Source
	source, err := postgres.New("postgres://localhost/shop")
	check(err)
	if err := source.Check(context.Background()); err != nil {
		fmt.Println("not ready for change data capture:", err)
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
