package postgres

import (
	"context"
	"fmt"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// Go's text is UTF-8. PostgreSQL takes a connection's text to be in client_encoding, which by
// default is the database's own, and converts only if the two differ.

// encodings holds a connection's two encodings, as PostgreSQL names them.
type encodings struct{ server, client string }

func encodingsOf(conn *pgx.Conn) encodings {
	return encodings{conn.PgConn().ParameterStatus("server_encoding"), conn.PgConn().ParameterStatus("client_encoding")}
}

const (
	clientEncodingCure = "let the outbox drain, then add client_encoding=UTF8 to the URL of every Go writer, relay and consumer"
	serverEncodingCure = "keep to the characters that the database's encoding has, or move to a database with the encoding UTF8"
)

// misreadsText reports whether text that other clients wrote comes over this connection as something
// other than UTF-8. SQL_ASCII stores and returns bytes as they are.
func (e encodings) misreadsText() bool { return e.client != "UTF8" && e.server != "SQL_ASCII" }

// lacksCharacters reports whether the database refuses some of Unicode.
func (e encodings) lacksCharacters() bool { return e.server != "UTF8" && e.server != "SQL_ASCII" }

// fitToEncoding escapes all but ASCII if the database's encoding lacks some characters. It is for text that
// describes a failure, such as a broker's error. If the database refused that text, it would do so at every
// try, and the failing event would never be set aside.
func (d *Driver) fitToEncoding(text string) string {
	if found := d.encodings.Load(); found == nil || !found.lacksCharacters() {
		return text
	}
	var escaped strings.Builder
	for _, character := range text {
		if character > unicode.MaxASCII {
			fmt.Fprintf(&escaped, "<%U>", character)
		} else {
			escaped.WriteRune(character)
		}
	}
	return escaped.String()
}

func (d *Driver) checkEncoding(context.Context) ([]finding.Finding, error) {
	const check = examine.Check("encoding")
	found := d.encodings.Load()
	var findings []finding.Finding
	if found.misreadsText() {
		findings = append(findings, check.Warn(clientEncodingCure,
			"client_encoding is %s, so text beyond ASCII that other clients write is published in that encoding, not in UTF-8",
			found.client))
	}
	if found.lacksCharacters() {
		findings = append(findings, check.Warn(serverEncodingCure,
			"the database's encoding is %s, so an event with a character outside it may be refused", found.server))
	}
	return check.OrOK(findings, "text is published as UTF-8"), nil
}
