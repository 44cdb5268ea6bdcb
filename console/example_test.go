package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/store"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		panic(err)
	}
	defer pool.Close()
	events, err := store.New(pool, store.Config{})
	if err != nil {
		panic(err)
	}
	if err := events.Migrate(ctx); err != nil {
		panic(err)
	}

	handler, err := console.New(events, console.Config{
		// Here a proxy in front has signed the visitor in, and always sets these headers itself.
		Authorize: func(r *http.Request) console.Access {
			user := r.Header.Get("X-User")
			return console.Access{Actor: user, MayLook: user != "", MayAct: r.Header.Get("X-Role") == "on-call"}
		},
	})
	if err != nil {
		panic(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/admin/outbox/", handler)

	for _, user := range []string{"", "ada"} {
		request, response := httptest.NewRequestWithContext(ctx, http.MethodGet, "/admin/outbox/dead", nil), httptest.NewRecorder()
		request.Header.Set("X-User", user)
		mux.ServeHTTP(response, request)
		fmt.Println(response.Code)
	}
	// Output:
	// 403
	// 200
}
