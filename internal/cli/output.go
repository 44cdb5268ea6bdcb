package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v3"
)

// printable escapes whatever a terminal would act on, since topics, keys and errors are other people's text.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// report prints a result as JSON if that was asked for, and otherwise as text.
func report[T any](command *cli.Command, result T, asText func(io.Writer, T) error) error {
	out := command.Root().Writer
	if !command.Bool("json") {
		return asText(out, result)
	}
	return writeJSON(out, result, "  ")
}

// terminalControls are the characters that a terminal acts on and that the JSON encoder
// does not escape: DEL, the C1 controls, and those that change the direction of text.
var terminalControls = regexp.MustCompile(`[\x{7f}-\x{9f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

// jsonOutput escapes terminalControls in the JSON that is written to it. Both the JSON encoder and
// the JSON logger write each value in one call, so no character is split between two calls.
type jsonOutput struct{ io.Writer }

func (out jsonOutput) Write(text []byte) (int, error) {
	_, err := out.Writer.Write(terminalControls.ReplaceAllFunc(text, func(control []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, []rune(string(control))[0])
	}))
	return len(text), err
}

// writeJSON prints a value and a newline. With no indent, the value takes a single line.
func writeJSON[T any](out io.Writer, value T, indent string) error {
	encoder := json.NewEncoder(jsonOutput{out})
	encoder.SetIndent("", indent)
	return encoder.Encode(value)
}

// table prints aligned columns. The heading's cells are separated by commas.
func table[T any](out io.Writer, heading string, rows []T, cells func(T) []any) error {
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(aligned, strings.ReplaceAll(heading, ",", "\t"))
	for _, row := range rows {
		var line []string
		for _, cell := range cells(row) {
			line = append(line, printable(fmt.Sprint(cell)))
		}
		fmt.Fprintln(aligned, strings.Join(line, "\t"))
	}
	return aligned.Flush()
}

// printNotes prints sentences as a paragraph below a table, if there are any.
func printNotes(out io.Writer, notes []string) {
	if len(notes) > 0 {
		fmt.Fprintln(out)
	}
	for _, note := range notes {
		fmt.Fprintln(out, printable(note))
	}
}

// seconds formats a number of seconds for a table, with fewer decimals the longer it is, and zero as "-".
func seconds(value float64) string {
	duration := time.Duration(value * float64(time.Second))
	switch {
	case value == 0:
		return "-"
	case duration < 10*time.Millisecond:
		return duration.Round(100 * time.Microsecond).String()
	case duration < 10*time.Second:
		return duration.Round(time.Millisecond).String()
	}
	return duration.Round(time.Second).String()
}

// count returns a number with its noun, such as "1 event" or "3 events".
func count(number int64, noun string) string {
	if number != 1 {
		noun += "s"
	}
	return fmt.Sprint(number, " ", noun)
}

// progressBar returns the functions of a progress bar on standard error, which appears at the first call of show, unless --json
// is set. The caller must call end before it prints anything else, to finish the line of a bar that has not reached its total.
func progressBar(command *cli.Command, label string) (show func(done, total int), end func()) {
	var bar *progressbar.ProgressBar
	out := command.Root().ErrWriter
	end = func() {
		if bar != nil && !bar.IsFinished() {
			fmt.Fprintln(out)
		}
	}
	return func(done, total int) {
		if total == 0 || command.Bool("json") {
			return
		}
		if bar == nil {
			bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(out), progressbar.OptionShowCount(),
				progressbar.OptionSetDescription(label), progressbar.OptionThrottle(200*time.Millisecond),
				progressbar.OptionOnCompletion(func() { fmt.Fprintln(out) }))
		}
		_ = bar.Set(done) // A bar that cannot be drawn is no reason to stop.
	}, end
}

// failedAfter starts an error with what the command had done by then, as in "5 rows moved, then: ...".
func failedAfter(done string, err error) error {
	return fmt.Errorf("%s, then: %s", done, errorText(err))
}

// errorText returns an error on one line, and without the prefix that the library's errors have.
func errorText(err error) string {
	return strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "outbox: ")), " ")
}

// countCell formats a count for a table, with a ~ if it was sampled.
func countCell(number int64, isEstimated bool) string {
	if isEstimated {
		return fmt.Sprint("~", number)
	}
	return fmt.Sprint(number)
}

// firstLine returns an error's first line for a table's cell, or "-" if that is empty. An error
// can have many lines: when a consumer's handler panics, its error includes the stack trace.
func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return cmp.Or(line, "-")
}
