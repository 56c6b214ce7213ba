package main

import (
	"cmp"
	"context"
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
	written := cmp.Or(cfg.CDCDB, cfg.dbAsWritten, literally(string(cfg.DB)))
	address, err := written.read()
	if err != nil {
		return nil, err
	}
	scheme, rest := splitScheme(address)
	if dbScheme, _ := splitScheme(string(cfg.DB)); dbScheme != scheme || scheme == "sqlite" {
		return nil, errors.New("source: cdc needs PostgreSQL or MySQL, and the same kind of URL for db and cdc-db")
	}
	u, err := parseDatabaseURL(scheme + ":" + rest)
	if err != nil {
		return nil, err
	}
	source := reopened(func() (cdc.Source, error) {
		if written.loginRotates() {
			login, err := written.login()
			if err != nil {
				return nil, err
			}
			u.User = login
		}
		if scheme == "mysql" {
			return mysql.New(u.String())
		}
		return postgres.New(u.String())
	})
	_, err = source()
	return source, err
}

// A reopened is a source that is made anew for each use, and so has the present login.
type reopened func() (cdc.Source, error)

func (open reopened) Check(ctx context.Context) error {
	source, err := open()
	if err != nil {
		return err
	}
	return source.Check(ctx)
}

func (open reopened) Follow(ctx context.Context, notice func(newest int64)) error {
	source, err := open()
	if err != nil {
		return err
	}
	return source.Follow(ctx, notice)
}
