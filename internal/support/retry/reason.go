package retry

import "strings"

// Reason returns an error's text in a form that a database can store, whatever bytes a broker or a handler put in it.
func Reason(cause error) string { return Sanitize(cause.Error()) }

// Sanitize makes text from outside fit for a database's text column. It keeps the first 1024 bytes, and replaces
// invalid UTF-8 and NUL bytes with U+FFFD.
func Sanitize(text string) string {
	const maxBytes, replacement = 1024, "\uFFFD"
	text = text[:min(len(text), maxBytes)]
	text = strings.ToValidUTF8(text, replacement)
	return strings.ReplaceAll(text, "\x00", replacement)
}
