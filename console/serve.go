package console

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"
)

// Every page is one path segment below wherever the console is mounted, and every link is relative. So the console need not
// know its mount point, and goes by the last segment of a request's path.

const (
	// readTimeout bounds a page. Counting what a replay would send can take much longer than any other.
	readTimeout    = 10 * time.Second
	confirmTimeout = 2 * time.Minute
	// actionTimeout bounds an action, which goes on if the browser leaves.
	actionTimeout = 30 * time.Minute

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

type route struct {
	show func(*visit, context.Context) error
	// section is the part of the navigation that the page belongs to.
	section string
	// isAction is set for the pages that only those who may act can open.
	isAction bool
}

const actPage = "act"

var routesByName = map[string]route{
	"":          {show: (*visit).overview, section: "overview"},
	"find":      {show: (*visit).find, section: "events"},
	"events":    {show: (*visit).events, section: "events"},
	"event":     {show: (*visit).event, section: "events"},
	"aggregate": {show: (*visit).aggregate, section: "events"},
	"dead":      {show: (*visit).deadGroups, section: "dead"},
	"letters":   {show: (*visit).deadLetters, section: "dead"},
	"scheduled": {show: (*visit).scheduled, section: "scheduled"},
	"replay":    {show: (*visit).replayForm, section: "replay", isAction: true},
	"confirm":   {show: (*visit).confirm, isAction: true},
	actPage:     {show: (*visit).act, isAction: true},
}

func (c *console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	headers := w.Header()
	headers.Set("Content-Security-Policy", contentSecurityPolicy)
	headers.Set("X-Content-Type-Options", "nosniff")
	headers.Set("Referrer-Policy", "same-origin")
	headers.Set("Cache-Control", "no-store")

	name := lastSegment(r)
	if serveAsset(w, r, name) { // They hold no data, and the page that refuses a visitor needs them too.
		return
	}
	v := &visit{console: c, w: w, request: r, query: r.URL.Query(), access: c.config.Authorize(r), watcher: c.outbox}
	v.access.MayAct = v.access.MayAct && v.access.MayLook && v.access.Actor != ""
	if err := v.serve(name); err != nil {
		v.fail(err)
	}
}

// lastSegment goes by the path that the browser asked for, since that is what relative links resolve against.
func lastSegment(r *http.Request) string {
	asked := r.URL
	if original, err := url.ParseRequestURI(r.RequestURI); err == nil {
		asked = original
	}
	_, name := path.Split(asked.Path)
	return name
}

func (v *visit) serve(name string) error {
	route, isPage := routesByName[name]
	v.section = route.section
	if err := v.admit(name, route); err != nil {
		return err
	}
	switch {
	case !isPage && path.Ext(name) != "":
		return notFound("There is no such page", "Start from the overview.")
	case !isPage: // It is the mount point without its slash.
		return v.redirect("./" + url.PathEscape(name) + "/")
	}
	ctx, timeout := v.request.Context(), readTimeout
	switch {
	case name == actPage:
		ctx, timeout = context.WithoutCancel(ctx), actionTimeout
	case route.isAction:
		timeout = confirmTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := v.checkText(); err != nil {
		return err
	}
	if v.tenants == nil {
		return route.show(v, ctx)
	}
	tenant := v.query.Get("tenant")
	if tenant == "" {
		return v.tenantList(ctx)
	}
	var err error
	if v.watcher, err = v.watcherOf(ctx, tenant); err != nil {
		return err
	}
	v.tenant = tenant
	return route.show(v, ctx)
}

// admit refuses a request that its visitor, its origin or its method does not allow.
func (v *visit) admit(name string, route route) error {
	allowed := http.MethodGet
	if name == actPage {
		allowed = http.MethodPost
	}
	var refusal error
	switch method := strings.Replace(v.request.Method, http.MethodHead, http.MethodGet, 1); {
	case !v.access.MayLook:
		refusal = forbidden("You may not see this console", "Sign in, or ask whoever runs it for access.")
	case route.isAction && v.access.Actor == "":
		refusal = forbidden("Nobody can act without a name", "Sign in, or have whoever runs this console set Access.Actor.")
	case route.isAction && !v.access.MayAct:
		refusal = forbidden("You may only look", "Ask whoever runs this console for the right to act.")
	case v.origins.Check(v.request) != nil:
		refusal = forbidden("The request came from another site", "Open the console yourself, and try again there.")
	case method != allowed:
		v.w.Header().Set("Allow", allowed)
		return trouble{http.StatusMethodNotAllowed, "This address takes only " + allowed, "Start from the overview."}
	}
	if refusal != nil && name == actPage {
		v.config.Logger.WarnContext(v.request.Context(), "outbox: the console refused an action",
			"actor", v.access.Actor, "address", v.request.RemoteAddr, "request", v.query.Encode(), "cause", refusal)
	}
	return refusal
}
