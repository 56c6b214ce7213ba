// Package cdc is the contract between the relay and a database's change log.
//
// A source only tells the relay when to read. The table stays the truth, so a source keeps no position,
// and losing its stream, slot or log loses nothing: the relay polls until the stream is back.
package cdc

import "context"

// A Source follows the change log of the database that the relay reads.
type Source interface {
	// Check prepares what the stream needs. An error marked with retry.Reject names a setting or privilege
	// that a person has to change, and the statement that does it.
	Check(ctx context.Context) error
	// Follow streams from now on, until ctx ends or the stream fails. It calls notice with 0 once the stream is up,
	// and after each commit that changed the log with the primary key of the newest row. Once the relay can see
	// that row, it can see those of all earlier notices or knows that they are missing.
	// Follow returns nil to ask for a fresh stream.
	Follow(ctx context.Context, notice func(newest int64)) error
}
