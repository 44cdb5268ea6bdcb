// Package console is a web page for whoever is on call. It shows whether anything is wrong, follows an event from its commit
// to each consumer, and retries or discards dead letters, which are events that are tried no more.
//
//	handler, err := console.New(events, console.Config{Authorize: authorize})
//	mux.Handle("/admin/outbox/", handler)
//
// Its pages are rendered in Go from embedded files, and load nothing from elsewhere. It has no SQL, and changes
// things through the same methods of package store as the command does.
package console

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/store"
)

// Access is what one request may do. The zero value allows nothing.
type Access struct {
	// Actor names the person, for the log. Nobody can act without one.
	Actor string
	// MayLook allows every page, with events' ids, headers and errors. The other two have no effect without it.
	MayLook bool
	// MaySeePayloads shows an event's payload on its page.
	MaySeePayloads bool
	// MayAct allows retrying, discarding, replaying and cancelling.
	MayAct bool
}

// Config holds a console's settings.
type Config struct {
	// Authorize is required, and is asked on each request. It only decides: signing in is for the middleware in front.
	Authorize func(*http.Request) Access
	// Inboxes are the stores of consumers in other databases or schemas. Consumers in the outbox's own are always shown.
	Inboxes []*store.Store
	// Doctor says what the overview's checks look at, such as a broker. They run about twice a minute while it is open.
	Doctor doctor.Options
	// Logger gets each action with its actor, and each that is refused. The default is [slog.Default].
	Logger *slog.Logger
}

// New returns the console of one outbox. It does not touch the database, and needs no closing.
//
// Mount it under any path that ends in a slash, with or without [http.StripPrefix]. On PostgreSQL the store's role needs the
// operator's grants.
func New(events *store.Store, config Config) (http.Handler, error) {
	if events == nil {
		return nil, errors.New("outbox: a console needs a store")
	}
	c, err := newConsole(config)
	if err != nil {
		return nil, err
	}
	c.outbox = c.newWatcher(events, true)
	return c, nil
}

// NewForTenants is [New] for the outboxes of many tenants. Its first page lists them, with the troubled ones first. Whoever
// may look sees them all.
func NewForTenants(tenants *store.Tenants, config Config) (http.Handler, error) {
	if tenants == nil {
		return nil, errors.New("outbox: a console needs tenants")
	}
	c, err := newConsole(config)
	if err != nil {
		return nil, err
	}
	c.tenants = newTenantDirectory(tenants, c.config.Doctor.OldAfter)
	return c, nil
}

type console struct {
	config  Config
	origins *http.CrossOriginProtection
	// One of outbox and tenants is set.
	outbox  *watcher
	tenants *tenantDirectory
	inboxes []*watcher
	// visited maps the schema of each tenant that has been looked at to its *watcher.
	visited sync.Map
}

func newConsole(config Config) (*console, error) {
	if config.Authorize == nil {
		return nil, errors.New("outbox: set the console's Authorize, which says who may look, see payloads and act")
	}
	if slices.Contains(config.Inboxes, nil) {
		return nil, errors.New("outbox: one of the console's Inboxes is nil")
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	config.Doctor.OldAfter = cmp.Or(config.Doctor.OldAfter, doctor.DefaultOldAfter)
	c := &console{config: config, origins: http.NewCrossOriginProtection()}
	for _, inbox := range config.Inboxes {
		c.inboxes = append(c.inboxes, c.newWatcher(inbox, false))
	}
	return c, nil
}

// watcherOf returns the watcher of a tenant, whose schema must be one that the patterns match.
func (c *console) watcherOf(ctx context.Context, schema string) (*watcher, error) {
	events, err := c.tenants.find(ctx, schema)
	if err != nil {
		return nil, err
	}
	known, _ := c.visited.LoadOrStore(schema, c.newWatcher(events, true))
	return known.(*watcher), nil
}
