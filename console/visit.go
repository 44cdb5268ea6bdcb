package console

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

// visit is one request. Its methods are the pages.
type visit struct {
	*console
	w       http.ResponseWriter
	request *http.Request
	query   url.Values
	access  Access
	section string
	// watcher is that of the outbox or of the chosen tenant. It is nil while no tenant is chosen.
	watcher *watcher
	tenant  string
}

// places returns the databases that may have consumers: the outbox's own, and then the others. An address names one by its
// index, in the parameter "in".
func (v *visit) places() []*watcher { return append([]*watcher{v.watcher}, v.inboxes...) }

// placeName is how a page calls one of the consumers' own databases.
func (v *visit) placeName(place int) string {
	name := "the consumers' database number " + strconv.Itoa(place)
	if v.tenants != nil {
		name += ", which all tenants share"
	}
	return name
}

// checkText refuses parameters that no database would take as text.
func (v *visit) checkText() error {
	for _, values := range v.query {
		if text := strings.Join(values, " "); !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return badRequest("The address has bytes that are not text", "Type the search again.")
		}
	}
	return nil
}

// with returns a copy of some parameters, which may be nil, changed by pairs of a name and a value. An empty
// value takes its parameter out.
func with(base url.Values, pairs ...string) url.Values {
	parameters := url.Values{}
	maps.Copy(parameters, base)
	for pair := range slices.Chunk(pairs, 2) {
		if parameters.Del(pair[0]); pair[1] != "" {
			parameters.Set(pair[0], pair[1])
		}
	}
	return parameters
}

// link returns a page's relative address within the chosen tenant. Its parameters are as for [with].
func (v *visit) link(page string, base url.Values, pairs ...string) string {
	parameters := with(with(base, pairs...), "tenant", v.tenant)
	if len(parameters) == 0 {
		return "./" + page
	}
	return "./" + page + "?" + parameters.Encode()
}

func (v *visit) eventLink(id uuid.UUID) string { return v.link("event", nil, "id", id.String()) }

func (v *visit) aggregateLink(id string) string { return v.link("aggregate", nil, "id", id) }

// placeParameter is the value of "in" for a place. The outbox's own database needs none.
func placeParameter(place int) string {
	if place == 0 {
		return ""
	}
	return strconv.Itoa(place)
}

// redirect leaves the address relative. [http.Redirect] would resolve it against a path that a mount may have shortened.
func (v *visit) redirect(address string) error {
	v.w.Header().Set("Location", address)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}
