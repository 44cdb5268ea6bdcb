package console

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
)

//go:embed templates assets
var files embed.FS

// serveAsset answers with the style sheet, the script or the icon, and reports whether name is one of those.
func serveAsset(w http.ResponseWriter, r *http.Request, name string) bool {
	if _, err := fs.Stat(files, "assets/"+name); err != nil {
		return false
	}
	w.Header().Set("Cache-Control", "private, max-age=60")
	http.ServeFileFS(w, r, files, "assets/"+name) //nolint:gosec // The name has no slash, and the files are embedded.
	return true
}

// templates has each page's template by its name. They are parsed on first use, so that other commands do not wait for that.
var templates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("layout.html").Funcs(formats).ParseFS(files, "templates/*.html"))
	pages, _ := fs.Glob(files, "templates/pages/*.html") // The pattern is valid.
	byName := map[string]*template.Template{}
	for _, page := range pages {
		byName[strings.TrimSuffix(path.Base(page), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, page))
	}
	return byName
})

// view says how a page is shown.
type view struct {
	template, title string
	// status is 200 by default.
	status int
	// isLive has the script fetch the page again every few seconds. Such a page must have no field to type in.
	isLive bool
}

// frame is what the layout shows around every page.
type frame struct {
	Title, Tenant string
	Access        Access
	IsLive        bool
	// Sections is empty if no outbox is chosen, or the visitor may not look.
	Sections []section
	// Notice tells what the last action did.
	Notice string
	// HasTenants is set if there is a list of tenants to go back to.
	HasTenants bool
}

type section struct {
	Name, Link string
	IsCurrent  bool
	// Count is how many things there need attention.
	Count int64
}

type page[Body any] struct {
	frame
	Body Body
}

// render writes nothing unless the whole page could be made.
func render[Body any](v *visit, shown view, body Body) error {
	var html bytes.Buffer
	if err := templates()[shown.template].Execute(&html, page[Body]{v.frame(shown), body}); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(cmp.Or(shown.status, http.StatusOK))
	_, _ = html.WriteTo(v.w) // The visitor may have left.
	return nil
}

func (v *visit) frame(shown view) frame {
	f := frame{Title: shown.title, IsLive: shown.isLive && v.request.Method == http.MethodGet}
	if !v.access.MayLook {
		return f
	}
	f.Access, f.Tenant, f.HasTenants, f.Notice = v.access, v.tenant, v.tenants != nil, v.notice()
	if v.watcher == nil {
		return f
	}
	add := func(name, id, page string, count int64) {
		f.Sections = append(f.Sections, section{name, v.link(page, nil), id == v.section, count})
	}
	add("Overview", "overview", "", 0)
	add("Events", "events", "events", 0)
	add("Dead letters", "dead", "dead", v.knownDeadLetters())
	add("Scheduled", "scheduled", "scheduled", 0)
	if v.access.MayAct {
		add("Replay", "replay", "replay", 0)
	}
	return f
}

// knownDeadLetters counts by the statuses at hand, since no page should wait for a figure in its navigation.
func (v *visit) knownDeadLetters() (count int64) {
	for _, place := range v.places() {
		if known := place.snapshots.peek(); known.isRecent() {
			count += known.value.deadLetters()
		}
	}
	return count
}
