package send

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/theory/jsonpath"
)

// A Proof says how to read a request's item back from the server. It is no part of the request's content.
//
// With Match, the item is looked for before each attempt. With Verify, it is compared after delivery.
// A field is written [MODE:]PATH[=PATH]: a JSONPath into the body, and one into the item if that differs.
// MODE is exact (the default), prefix (the item's text begins with the request's), excerpt (the reverse) or set.
type Proof struct {
	// Item is the item's URL, or its path on the request's server. It may hold {id}.
	Item string `json:"item,omitempty"`
	// ItemAt is the JSONPath of the item in an answer that wraps it.
	ItemAt string `json:"item_at,omitempty"`
	// ID is the JSONPath of {id} in an item. The default is $.id.
	ID string `json:"id,omitempty"`
	// List is the URL or path of a list of items. It may hold {page}, which counts from 1, or {cursor}.
	List string `json:"list,omitempty"`
	// ListAt is the JSONPath of the array in an answer that wraps it.
	ListAt string `json:"list_at,omitempty"`
	// Next leads to the list's next page: "link" for the Link header, the JSONPath of a URL or of {cursor},
	// or "none" to say that the first page is enough.
	Next string `json:"next,omitempty"`
	// Match holds the fields that tell this item from every other.
	Match []string `json:"match,omitempty"`
	// Verify holds the fields to compare after delivery.
	Verify []string `json:"verify,omitempty"`
	// Lag is the longest that the server may take to show a write. The default is 30 seconds.
	// Only after that long does a missing item permit a resend, or fail verification.
	Lag time.Duration `json:"lag,omitempty"`
}

const (
	defaultLag = 30 * time.Second
	maxPages   = 1000
)

// same reports whether two proofs would come to the same verdict.
func (p Proof) same(other Proof) bool {
	p.Lag, other.Lag = 0, 0
	return reflect.DeepEqual(p, other)
}

// A reader is a proof that is ready for use.
type reader struct {
	Proof
	itemAt, id, listAt, next *jsonpath.Path
	match, verify            []field
}

func (p Proof) compile(sent any) (*reader, error) {
	byID := strings.Contains(p.Item, "{id}")
	switch {
	case p.Item == "" && p.List == "" && len(p.Match)+len(p.Verify) > 0:
		return nil, errors.New("match and verify need the URL of a list or of an item")
	case len(p.Match) == 0 && (p.List != "" || p.Item != "" && !byID):
		return nil, errors.New("match is missing; name the fields that tell this item from others, such as slug")
	case len(p.Match) > 0 && p.List == "" && byID:
		return nil, errors.New("an item's {id} is not known before sending, so match needs a list, or an item URL like /posts/{$.slug}")
	case len(p.Verify) == 0 && byID:
		return nil, errors.New("an item URL with {id} is only read for verify; name the fields to compare")
	case strings.Contains(p.List, "{cursor}") && slices.Contains([]string{"", "link", "none"}, strings.ToLower(p.Next)):
		return nil, errors.New("the list's {cursor} needs next, the JSONPath of the cursor in a page")
	}
	r := &reader{Proof: p}
	r.Lag = cmp.Or(max(p.Lag, 0), defaultLag)
	var errs [6]error
	r.itemAt, errs[0] = parsePath(cmp.Or(p.ItemAt, "$"))
	r.id, errs[1] = parsePath(cmp.Or(p.ID, "id"))
	r.listAt, errs[2] = parsePath(cmp.Or(strings.TrimSuffix(p.ListAt, "[*]"), "$"))
	r.next, errs[3] = parsePath(cmp.Or(p.Next, "$"))
	r.match, errs[4] = parseFields(p.Match, sent)
	r.verify, errs[5] = parseFields(p.Verify, sent)
	return r, cmp.Or(errs[:]...)
}

// idIn returns the id in the answer to a write, or nothing.
func (r *reader) idIn(answer []byte) string {
	document, _ := parseJSON(answer) // Only verification needs the id, and says so if it is missing.
	item, _ := pick(r.itemAt, document)
	return cmp.Or(textOf(pick(r.id, item)), textOf(pick(r.id, document)))
}

// readItem returns nil if the server says that there is no such item.
func (r *reader) readItem(ctx context.Context, c *client, id string) (any, error) {
	document, answer, err := c.get(ctx, strings.ReplaceAll(r.Item, "{id}", escape(id)))
	if answer.isAbsence() {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("the item %w", err)
	}
	item, _ := pick(r.itemAt, document)
	if _, isObject := item.(map[string]any); !isObject {
		return nil, fmt.Errorf("the item's answer has no object at %s; say where it is with item-at", r.itemAt)
	}
	return item, nil
}

// recognisable refuses items that all lack a field to match. Nothing would ever be found among those.
func (r *reader) recognisable(items ...any) error {
	for _, f := range r.match {
		if len(items) > 0 && !slices.ContainsFunc(items, func(item any) bool { _, found := pick(f.remote, item); return found }) {
			return fmt.Errorf("the server's items have no field %s to match", f.name)
		}
	}
	return nil
}

// search returns the matching items of the first page that has any.
func (r *reader) search(ctx context.Context, c *client) ([]any, error) {
	var previous []any
	address, seen := r.pageURL(1, ""), map[string]bool{}
	for page := 1; address != ""; page++ {
		if seen[address] || page > maxPages {
			return nil, fmt.Errorf("the list's pages go in a circle, or are more than %d", maxPages)
		}
		seen[address] = true
		document, answer, err := c.get(ctx, address)
		numbered := strings.Contains(r.List, "{page}")
		if numbered && page > 1 && answer.isAbsence() {
			break
		} else if err != nil {
			return nil, fmt.Errorf("the list %w", err)
		}
		value, found := pick(r.listAt, document)
		items, isArray := value.([]any)
		if !found || !isArray && value != nil {
			return nil, fmt.Errorf("the list's answer has no array at %s; say where it is with list-at", r.listAt)
		}
		if matching := slices.DeleteFunc(slices.Clone(items), func(item any) bool { return !allHold(r.match, item) }); len(matching) > 0 {
			return matching, nil
		}
		if err := r.recognisable(items...); err != nil {
			return nil, err
		}
		switch {
		case !numbered:
			if address, err = r.following(address, document, answer.header); err != nil {
				return nil, err
			}
		case len(items) == 0:
			address = ""
		case reflect.DeepEqual(items, previous):
			return nil, errors.New("the list shows the same items whatever its {page}")
		default:
			address, previous = r.pageURL(page+1, ""), items
		}
	}
	return nil, nil
}

func (r *reader) pageURL(page int, cursor string) string {
	return strings.NewReplacer("{page}", strconv.Itoa(page), "{cursor}", escape(cursor)).Replace(r.List)
}

var nextLink = regexp.MustCompile(`(?i)<([^>]*)>[^<]*;\s*rel\s*=\s*"?(?:[\w-]+ )*next\b`)

// following returns the URL of the page after this one, or nothing at the end.
func (r *reader) following(address string, document any, header http.Header) (string, error) {
	var next string
	if link := nextLink.FindStringSubmatch(strings.Join(header.Values("Link"), ",")); link != nil {
		next = link[1]
	}
	switch strings.ToLower(r.Next) {
	case "":
		if next != "" {
			return "", errors.New(`the list has more pages; set next to "link" to follow them, or to "none" if new items are on the first`)
		}
	case "none":
		next = ""
	case "link":
	default:
		value, found := pick(r.next, document)
		if !found && next != "" {
			return "", fmt.Errorf(`the list has more pages, but nothing at %s; correct next, or set it to "link"`, r.next)
		}
		if next = textOf(value, found); next != "" && strings.Contains(r.List, "{cursor}") {
			return r.pageURL(0, next), nil
		}
	}
	if next == "" {
		return "", nil
	}
	base, err := url.Parse(address)
	if err == nil {
		base, err = base.Parse(next)
	}
	if err != nil || origin(base.String()) != origin(address) {
		return "", errors.New("the list's next page is no URL on the same server")
	}
	// A path's placeholders of credentials were escaped on the way.
	return strings.NewReplacer("%7B", "{", "%7D", "}").Replace(base.String()), nil
}

// find returns the item, or nil if every place to look was read and lacks it.
func (r *reader) find(ctx context.Context, c *client) (any, error) {
	var itemErr error
	if r.Item != "" && !strings.Contains(r.Item, "{id}") {
		var item any
		if item, itemErr = r.readItem(ctx, c, ""); item != nil {
			if allHold(r.match, item) {
				return item, nil
			}
			itemErr = r.recognisable(item)
		}
	}
	if r.List == "" {
		return nil, itemErr
	}
	items, err := r.search(ctx, c)
	if len(items) > 0 {
		return items[0], nil
	}
	return nil, cmp.Or(itemErr, err)
}

// compare reads the item and then the list, once. It learns the id if that is not known.
func (r *reader) compare(ctx context.Context, c *client, id *string) ([]Mismatch, error) {
	unlisted := []Mismatch{{"list", "the item", "no item that matches"}}
	if strings.Contains(r.Item, "{id}") && *id == "" {
		item, err := r.find(ctx, c)
		if err != nil {
			return nil, err
		} else if item == nil && r.List != "" {
			return unlisted, nil
		}
		if *id = textOf(pick(r.id, item)); *id == "" {
			return nil, fmt.Errorf("the server gave no %s for the item's URL", r.id)
		}
	}
	if r.Item != "" {
		item, err := r.readItem(ctx, c, *id)
		if err != nil {
			return nil, err
		} else if item == nil {
			return []Mismatch{{"item", "the item", "not found"}}, nil
		}
		if wrong := mismatches(r.verify, item); len(wrong) > 0 || r.List == "" {
			return wrong, nil
		}
	}
	items, err := r.search(ctx, c)
	switch {
	case err != nil:
		return nil, err
	case len(items) == 0:
		return unlisted, nil
	case len(items) > 1:
		return []Mismatch{{"list", "1 item that matches", strconv.Itoa(len(items))}}, nil
	case r.Item == "":
		return mismatches(r.verify, items[0]), nil
	}
	return nil, nil
}
