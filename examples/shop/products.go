package shop

import (
	"database/sql"
	"errors"
	"net/http"
	"strings"

	"github.com/handoff/handoff/idempotency"
)

const productsSchema = `
CREATE TABLE IF NOT EXISTS products (id text PRIMARY KEY, name text NOT NULL, cents integer NOT NULL);
INSERT OR IGNORE INTO products VALUES ('tea', 'Green tea', 650), ('coffee', 'Dark coffee', 900), ('cocoa', 'Hot cocoa', 550);
CREATE TABLE IF NOT EXISTS likes (product text NOT NULL, customer text NOT NULL, PRIMARY KEY (product, customer));
CREATE TABLE IF NOT EXISTS comments (
    id       integer PRIMARY KEY AUTOINCREMENT,
    product  text NOT NULL,
    customer text NOT NULL,
    body     text NOT NULL,
    token    text NOT NULL
);`

type product struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Cents int    `json:"cents"`
	Likes int    `json:"likes"`
	Liked bool   `json:"liked"`
}

type comment struct {
	Product string `json:"product"`
	Author  string `json:"author"`
	Text    string `json:"text"`
	// Token is as an order's.
	Token string `json:"token"`
}

// productOf returns the id of the product in the path.
func productOf(r *http.Request, tx *sql.Tx) (id string, err error) {
	err = tx.QueryRowContext(r.Context(), `SELECT id FROM products WHERE id = ?`, r.PathValue("id")).Scan(&id)
	if errors.Is(err, sql.ErrNoRows) {
		err = idempotency.Refuse(http.StatusNotFound, "There is no such product.")
	}
	return id, err
}

func (s *shop) setLike(w http.ResponseWriter, r *http.Request, tx *sql.Tx) error {
	id, err := productOf(r, tx)
	if err != nil {
		return err
	}
	var like struct {
		Liked bool `json:"liked"`
	}
	if err := readJSON(r, &like, `{"liked": true}`); err != nil {
		return err
	}
	statement := `DELETE FROM likes WHERE product = ? AND customer = ?`
	if like.Liked {
		statement = `INSERT OR IGNORE INTO likes (product, customer) VALUES (?, ?)`
	}
	if _, err := tx.ExecContext(r.Context(), statement, id, UserOf(r)); err != nil {
		return err
	}
	if err := s.announce(r, tx, "likes", id, "LikeSet", like); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, like)
}

func (s *shop) addComment(w http.ResponseWriter, r *http.Request, tx *sql.Tx) error {
	id, err := productOf(r, tx)
	if err != nil {
		return err
	}
	var c comment
	if err := readJSON(r, &c, `{"text": "Lovely"}`); err != nil {
		return err
	}
	c.Product, c.Author, c.Text = id, UserOf(r), strings.TrimSpace(c.Text)
	if c.Text == "" || max(len(c.Text), len(c.Token)) > maxText {
		return idempotency.Refuse(http.StatusUnprocessableEntity, "A comment needs a text of at most 1000 bytes.")
	}
	if _, err := tx.ExecContext(r.Context(), `INSERT INTO comments (product, customer, body, token) VALUES (?, ?, ?, ?)`,
		id, c.Author, c.Text, c.Token); err != nil {
		return err
	}
	if err := s.announce(r, tx, "comments", id, "CommentAdded", c); err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, c)
}

func (s *shop) listProducts(r *http.Request) (any, error) {
	return list(r, s.db, func(p *product) []any { return []any{&p.ID, &p.Name, &p.Cents, &p.Likes, &p.Liked} },
		`SELECT id, name, cents, count(customer), count(CASE WHEN customer = ? THEN 1 END) > 0
		FROM products LEFT JOIN likes ON product = id GROUP BY id ORDER BY products.rowid`, UserOf(r))
}

// listComments returns the last thousand, oldest first.
func (s *shop) listComments(r *http.Request) (any, error) {
	return list(r, s.db, func(c *comment) []any { return []any{&c.Product, &c.Author, &c.Text, &c.Token} },
		`SELECT product, customer, body, token FROM (SELECT * FROM comments ORDER BY id DESC LIMIT 1000) ORDER BY id`)
}
