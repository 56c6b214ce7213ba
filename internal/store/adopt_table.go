package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A Table names an application's own outbox table, and those of its columns that are not recognised by their names.
// It is stored as JSON.
type Table struct {
	Name    string   `json:"name"`
	ID      string   `json:"id,omitempty"`
	Topic   string   `json:"topic,omitempty"`
	Key     string   `json:"key,omitempty"`
	Type    string   `json:"type,omitempty"`
	Payload string   `json:"payload,omitempty"`
	Headers string   `json:"headers,omitempty"`
	Order   string   `json:"order,omitempty"`
	Marker  string   `json:"marker,omitempty"`
	Pending []string `json:"pending,omitempty"`
	Done    string   `json:"done,omitempty"`
	Trigger bool     `json:"trigger,omitempty"`
}

// ErrTable is wrapped by the errors that say that a table cannot be adopted as it was described.
var ErrTable = errors.New("cannot be adopted")

func unfit(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrTable, fmt.Sprintf(format, args...))
}

// A class is the kind of a column's type.
type class string

const (
	otherClass   class = "other"
	integerClass class = "integer"
	booleanClass class = "boolean"
	binaryClass  class = "binary"
	objectClass  class = "object"  // a large object of PostgreSQL
	instantClass class = "instant" // a time with a zone
	localClass   class = "local"   // a time without one
)

// A field is a column of an adopted table. The zero value stands for none.
type field struct {
	name  string
	class class
	// serial says that the database numbers the rows, and primary that the column is the whole primary key.
	serial, primary, nullable bool
}

// An Adoption is a table whose columns have been looked up.
type Adoption struct {
	// Table is complete: it has the name with its schema, and every column that is used.
	Table Table
	// Ordered says that the columns give the order in which a key's rows were written. Ordering says how, or why not.
	Ordered  bool
	Ordering string

	s             *Store
	sql           *adoptDialect
	schema, name  string
	fields        []field
	indexes       []tableIndex
	id, topic     field
	key, kind     field
	payload, time field
	headers       field
	marker        field
	// handle finds a row again.
	handle field
	// pending tests a row and done is the marker's next value. statuses has a test for each pending value, if there are several.
	pending, done string
	statuses      []string
	// order may be empty, and orderedBy is its first column.
	order         []string
	orderedBy     field
	guessedValues bool
	// concurrent says that an index can be built beside writers.
	concurrent bool
	// stride is how many rows the next step looks at.
	stride int
}

// usualTables are tried when no name is given.
var usualTables = []string{"outbox_event", "outbox_events", "outbox", "outboxevent"}

// Adopt looks a table up. It changes nothing.
func (s *Store) Adopt(ctx context.Context, t Table) (*Adoption, error) {
	a := s.adoption(t)
	err := a.find(ctx)
	if err == nil {
		err = a.mapColumns()
	}
	if err == nil && !a.Table.Trigger {
		err = errors.Join(a.chooseValues(), a.chooseOrder(), a.findIndexes(ctx))
	}
	if err != nil {
		return nil, fmt.Errorf("table %.200q %w", cmp.Or(a.Table.Name, "outbox"), err)
	}
	return a, nil
}

func (s *Store) adoption(t Table) *Adoption {
	return &Adoption{s: s, sql: adoptDialects[s.name], Table: t, stride: firstStride}
}

func (a *Adoption) find(ctx context.Context) error {
	type place struct {
		schema, name, flaw string
		concurrent         bool
	}
	var (
		found []place
		p     place
		names = usualTables
	)
	if a.Table.Name != "" {
		names = []string{a.Table.Name}
	}
	for _, given := range names {
		if err := plain(given); err != nil {
			return err
		}
		schema, name, qualified := strings.Cut(given, ".")
		if !qualified {
			schema, name = "", given
		}
		err := a.s.pool.Run(ctx, eachRow(a.s.statement(`?`, a.sql.tables(schema, name)),
			func() { found = append(found, p) }, &p.schema, &p.name, &p.flaw, &p.concurrent))
		if err != nil {
			return fmt.Errorf("cannot be looked up: %w", err)
		}
		if i := slices.IndexFunc(found, func(p place) bool { return p.name == name }); i >= 0 && len(names) == 1 {
			found = found[i : i+1]
		}
	}
	switch {
	case len(found) == 0:
		return unfit("this account sees no table named %.200s; give its name, as schema.table if need be", strings.Join(names, " or "))
	case len(found) > 1:
		return unfit("both %q and %q fit; name one", found[0].name, found[1].name)
	case found[0].flaw != "":
		return unfit("%s", found[0].flaw)
	case slices.Contains([]string{"handoff_events", "handoff_parked"}, found[0].name):
		return unfit("it is one of Handoff's own")
	}
	a.schema, a.name, a.concurrent = found[0].schema, found[0].name, found[0].concurrent
	a.Table.Name = strings.TrimPrefix(a.schema+"."+a.name, ".")
	var (
		f    field
		kind string
	)
	if err := a.s.pool.Run(ctx, eachRow(a.s.statement(`?`, a.sql.columns(a.schema, a.name)), func() {
		f.class = cmp.Or(a.sql.classes[strings.ToLower(kind)], otherClass)
		a.fields = append(a.fields, f)
	}, &f.name, &kind, &f.serial, &f.primary, &f.nullable)); err != nil {
		return fmt.Errorf("cannot be looked up: %w", err)
	}
	return plain(a.Table.Name)
}

// plain refuses what quoting does not make harmless in every driver and SQL mode.
func plain(text string) error {
	if len(text) > 255 || strings.ContainsAny(text, "?\\\x00") || strings.ToValidUTF8(text, "") != text {
		return unfit("%.80q is over 255 bytes, is not text, or holds a question mark or a backslash", text)
	}
	return nil
}

var unpunctuated = strings.NewReplacer("_", "")

// usual returns the columns that have one of the names, whatever their letter case and underscores, best first.
func (a *Adoption) usual(names string) (found []field) {
	for name := range strings.FieldsSeq(names) {
		for _, f := range a.fields {
			if strings.EqualFold(unpunctuated.Replace(f.name), unpunctuated.Replace(name)) {
				found = append(found, f)
			}
		}
	}
	return found
}

// column finds the column that a setting names, or else one of the usual names, and completes the setting.
func (a *Adoption) column(setting string, given *string, usual string) (field, error) {
	found := a.usual(usual)
	if *given != "" {
		i := slices.IndexFunc(a.fields, func(f field) bool { return f.name == *given })
		if i < 0 {
			i = slices.IndexFunc(a.fields, func(f field) bool { return strings.EqualFold(f.name, *given) })
		}
		if i < 0 {
			return field{}, unfit("it has no column %.80q for %s; its columns are %s", *given, setting, a.columnNames())
		}
		found = a.fields[i:]
	}
	if len(found) == 0 {
		return field{}, nil
	}
	*given = found[0].name
	return found[0], plain(*given)
}

func (a *Adoption) columnNames() string {
	names := make([]string, len(a.fields))
	for i, f := range a.fields {
		names[i] = f.name
	}
	return strings.Join(names, ", ")
}

const usualMarkers = "published_at processed_at sent_at status published processed sent"

func (a *Adoption) mapColumns() (err error) {
	t, markers := &a.Table, usualMarkers
	if t.Trigger {
		markers = ""
	}
	if found := a.usual(markers); t.Marker == "" && len(found) > 1 {
		return unfit("both %s and %s could tell which rows are pending; set marker to the one that your poller reads", found[0].name, found[1].name)
	}
	for _, c := range []struct {
		setting string
		given   *string
		field   *field
		usual   string
	}{
		{"id", &t.ID, &a.id, "event_id id"},
		{"topic", &t.Topic, &a.topic, "topic aggregate_type"},
		{"key", &t.Key, &a.key, "aggregate_id event_key"},
		{"type", &t.Type, &a.kind, "event_type type"},
		{"payload", &t.Payload, &a.payload, "payload"},
		{"headers", &t.Headers, &a.headers, ""},
		{"marker", &t.Marker, &a.marker, markers},
		{"time", new(string), &a.time, "created_at occurred_at timestamp"},
	} {
		if *c.field, err = a.column(c.setting, c.given, c.usual); err != nil {
			return err
		}
	}
	// With a key the type is no topic: one aggregate's events would lose their order.
	if t.Topic == "" && t.Key == "" {
		t.Topic, a.topic = t.Type, a.kind
	}
	t.Trigger = t.Trigger || t.Marker == "" && strings.EqualFold(t.Topic, "aggregatetype")
	switch {
	case t.ID == "" || t.Payload == "":
		return unfit("set id and payload to the columns that hold them; its columns are %s", a.columnNames())
	case t.Trigger && t.Marker+t.Order+t.Done+strings.Join(t.Pending, "") != "":
		return unfit("a trigger copies each row as it is inserted; drop marker, pending, done and order")
	case !t.Trigger && t.Marker == "":
		return unfit("set marker to the column that tells which rows are pending, or trigger if there is none; its columns are %s", a.columnNames())
	}
	a.handle = a.id
	if i := slices.IndexFunc(a.fields, func(f field) bool { return f.primary }); i >= 0 {
		a.handle = a.fields[i]
	}
	if t.Trigger {
		a.Ordered, a.Ordering = a.key.name != "", "that of the inserts"
		if !a.Ordered {
			a.Ordering = keyless
		}
	} else if a.handle.nullable && !a.handle.primary {
		return unfit("it needs a primary key of one column, or NOT NULL on %s", a.id.name)
	}
	return plain(a.handle.name)
}

// chooseValues settles which rows are pending, and what they become.
func (a *Adoption) chooseValues() error {
	t, m := &a.Table, a.marker
	marker, isTime := a.sql.quote(m.name), m.class == instantClass || m.class == localClass
	if len(t.Pending) == 0 && t.Done == "" {
		switch {
		case isTime || strings.HasSuffix(strings.ToLower(m.name), "_at"):
			if !m.nullable {
				return unfit("%s is never NULL, so it cannot tell which rows are pending; set marker", m.name)
			}
			a.pending, a.done = marker+` IS NULL`, a.sql.stamp
			if m.class == integerClass {
				a.done = `(` + a.s.now.sql + `) / 1000`
			}
			return nil
		case m.class == booleanClass && !strings.EqualFold(m.name, "status"):
			a.pending, a.done = marker+` = FALSE`, `TRUE`
			return nil
		case m.class != otherClass:
			return unfit("set pending and done to the values of %s", m.name)
		}
		t.Pending, t.Done, a.guessedValues = []string{"READY"}, "PUBLISHED", true
	}
	if len(t.Pending) == 0 || t.Done == "" || isTime || slices.ContainsFunc(t.Pending, func(v string) bool { return strings.EqualFold(v, t.Done) }) {
		return unfit("pending and done go together, must differ, and are not for a marker that is a time")
	}
	var values []string
	for _, value := range append([]string{t.Done}, t.Pending...) {
		if err := plain(value); err != nil {
			return err
		}
		text := literal(value)
		if m.class == integerClass || m.class == booleanClass {
			// MySQL would read any other text as 0.
			truth := m.class == booleanClass && (strings.EqualFold(value, "true") || strings.EqualFold(value, "false"))
			if !truth && (value == "" || strings.Trim(strings.TrimPrefix(value, "-"), "0123456789") != "") {
				return unfit("%s cannot hold %q", m.name, value)
			}
			if truth || !a.sql.untypedLiterals {
				text = value
			}
		}
		values = append(values, text)
	}
	if a.done, a.pending = values[0], marker+` = `+values[1]; len(values) > 2 {
		a.pending = marker + ` IN (` + strings.Join(values[1:], ", ") + `)`
		for _, value := range slices.Compact(slices.Sorted(slices.Values(values[1:]))) {
			a.statuses = append(a.statuses, marker+` = `+value)
		}
	}
	return nil
}

const keyless = "none, since no column is the key; set key to keep each key's events in order"

func (a *Adoption) chooseOrder() error {
	by, err := a.column("order", &a.Table.Order, "")
	if err != nil {
		return err
	}
	serial := slices.IndexFunc(a.fields, func(f field) bool { return f.serial })
	switch {
	case by.name != "":
	case serial >= 0:
		by = a.fields[serial]
	case a.time.name != "":
		by = a.time
	case a.handle.class == integerClass:
		by = a.handle
	}
	if by.name != "" {
		a.order, a.orderedBy = []string{a.sql.quote(by.name)}, by
	}
	const remedy = "; for a sure order add a column that the database numbers"
	switch {
	case by.serial:
		a.Ordered, a.Ordering = true, "by "+by.name+", which the database numbers"
	case by.name == "":
		a.Ordering = "none, since no column tells which row came first" + remedy
	case by.class == integerClass && by != a.time:
		a.Ordering = "by " + by.name + ", which is right only if the application never takes numbers in blocks, as Hibernate does" + remedy
	default:
		a.Ordering = "by " + by.name + ", which is wrong where times tie, clocks differ or go back, or a time is that of its transaction's start" + remedy
	}
	switch {
	case a.key.name == "":
		a.Ordered, a.Ordering = false, keyless
	case by.serial || by == a.handle:
	case a.handle.class == integerClass || a.sql.place == "":
		a.order = append(a.order, a.sql.quote(a.handle.name))
	default:
		a.order = append(a.order, a.sql.place)
	}
	return plain(by.name)
}

func literal(text string) string { return `'` + strings.ReplaceAll(text, `'`, `''`) + `'` }

// table is the table's name in SQL.
func (a *Adoption) table() string { return a.sql.qualified(a.schema, a.name) }

// copied returns the log's columns and their values, for a row whose columns have the prefix.
//
// A name is cut at one character over its limit and a missing topic is empty. So the log takes every row,
// and a relay keeps one that cannot be an event as dead, with the reason.
func (a *Adoption) copied(prefix string) (columns, values string) {
	text := func(f field) string {
		if f.name == "" {
			return `NULL`
		}
		return a.sql.text(prefix+a.sql.quote(f.name), f.class, 256)
	}
	topic := text(a.topic)
	if a.topic.name == "" {
		topic = literal(a.name)
	}
	pairs := map[string]string{
		"event_id": `coalesce(` + text(a.id) + `, ` + text(a.handle) + `, '')`, "topic": `coalesce(` + topic + `, '')`,
		"event_key": text(a.key), "event_type": text(a.kind),
	}
	if a.headers.name != "" {
		pairs["headers"] = a.sql.text(prefix+a.sql.quote(a.headers.name), otherClass, 16000)
	}
	switch payload := prefix + a.sql.quote(a.payload.name); a.payload.class {
	case objectClass:
		// A header name that no event may have makes the event dead, and is quoted in the reason.
		exists := `EXISTS (SELECT FROM pg_largeobject_metadata m WHERE m.oid = ` + payload + `)`
		pairs["payload_bytes"] = `CASE WHEN ` + exists + ` THEN lo_get(` + payload + `) END`
		pairs["headers"] = `CASE WHEN ` + payload + ` IS NULL OR ` + exists + ` THEN ` + cmp.Or(pairs["headers"], `NULL`) +
			` ELSE '{"the large object of the payload is gone": ""}' END`
	case binaryClass:
		pairs["payload_bytes"] = payload
	default:
		pairs["payload"] = fmt.Sprintf(a.sql.payload, payload)
	}
	// A time without a zone could be hours off, so there the event's time is that of its adoption.
	if a.time.class == instantClass && !a.Table.Trigger {
		pairs["created_at"] = fmt.Sprintf(a.sql.createdAt, prefix+a.sql.quote(a.time.name))
	}
	var names, expressions []string
	for name := range strings.SplitSeq(contentColumns+", created_at", ", ") {
		if value, ok := pairs[name]; ok {
			names, expressions = append(names, name), append(expressions, value)
		}
	}
	return strings.Join(names, ", "), strings.Join(expressions, ",\n    ")
}
