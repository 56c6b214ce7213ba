package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/handoff/handoff/cdc"
	"github.com/handoff/handoff/cdc/mysql"
	"github.com/handoff/handoff/cdc/postgres"
)

// openSource returns the source of changes, or nil for polling. It makes no connection.
func openSource(cfg config) (cdc.Source, error) {
	switch strings.ToLower(string(cfg.Source)) {
	case "", "poll":
		return nil, nil
	case "cdc":
	default:
		return nil, errors.New("source: expected poll or cdc")
	}
	scheme, rest := splitScheme(string(cmp.Or(cfg.CDCDB, cfg.DB)))
	if dbScheme, _ := splitScheme(string(cfg.DB)); dbScheme != scheme || scheme == "sqlite" {
		return nil, errors.New("source: cdc needs PostgreSQL or MySQL, and the same kind of URL for db and cdc-db")
	}
	u, err := parseDatabaseURL(scheme + ":" + rest)
	if err != nil {
		return nil, err
	}
	if scheme == "mysql" {
		return mysql.New(u.String())
	}
	return postgres.New(u.String())
}
