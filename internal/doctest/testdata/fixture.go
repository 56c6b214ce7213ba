// Package example declares what the manual's Go blocks take from the reader's own program.
package example

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/handoff/handoff"
	"github.com/handoff/handoff/inbox"
	"github.com/handoff/handoff/internal/testenv"
	"github.com/handoff/handoff/relay"
	"github.com/handoff/handoff/transport"
)

type Order struct{ ID string }

var (
	ctx      context.Context
	t        *testing.T
	pool     *pgxpool.Pool
	tx       pgx.Tx
	box      *handoff.Outbox[pgx.Tx]
	consumer *inbox.Consumer
	routes   []relay.Route

	mux     *http.ServeMux
	router  chi.Router
	engine  *gin.Engine
	handler http.Handler
	r       *http.Request
	body    io.Reader
	byUser  func(*http.Request) string
	userOf  func(*http.Request) struct {
		Email      string
		IsOperator bool
	}

	addr, url, id, customer   string
	secret, current, previous string
	bearerToken               func(context.Context) (string, error)

	order, payment Order
	invoice        struct{ Number string }
	article        []byte
	seoul          *time.Location
	received       atomic.Int64

	insertOrder    func(context.Context, pgx.Tx, *Order) error
	sendMail       func(context.Context, transport.Event) error
	placeOrder     func(*testing.T)
	countShipments func(*testing.T) int

	auth     interface{ UserID(context.Context) string }
	payments interface {
		Charge(context.Context, Order) error
	}
	search struct {
		Index          func(ctx context.Context, key string, document []byte) error
		ErrBadDocument error
	}

	NewSink func(url string) interface {
		transport.Sink
		io.Closer
	}
	startBroker func(*testing.T) struct {
		URL        string
		Events     func() []transport.Event
		Stop, Hang func() (undo func())
	}
)
