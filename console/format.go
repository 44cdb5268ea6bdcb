package console

import (
	"fmt"
	"html/template"
	"regexp"
	"strconv"
	"time"

	"github.com/google/uuid"
)

// formats are the functions that templates can call.
var formats = template.FuncMap{
	"number":   number,
	"counted":  counted,
	"rate":     rate,
	"seconds":  seconds,
	"ago":      func(at time.Time) string { return relative(time.Since(at)) },
	"stamp":    func(at time.Time) string { return at.UTC().Format("2006-01-02 15:04:05.000 UTC") },
	"iso":      func(at time.Time) string { return at.UTC().Format(time.RFC3339) },
	"shortID":  func(id uuid.UUID) string { return id.String()[24:] }, // The start of a version 7 id is just its time.
	"withCode": withCode,
}

// number groups the digits in threes.
func number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// counted returns a number with its noun, as in "1 event" or "3 events".
func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func rate(perSecond float64) string {
	if perSecond > 0 && perSecond < 10 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return number(int64(perSecond + 0.5))
}

// seconds shows a length of time in the one unit that suits it.
func seconds(s float64) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch {
	case s < 1:
		return fmt.Sprintf("%.0f ms", max(s, 0)*1000)
	case s < 10:
		return fmt.Sprintf("%.1f s", s)
	case s < 2*minute:
		return fmt.Sprintf("%.0f s", s)
	case s < 2*hour:
		return fmt.Sprintf("%.0f min", s/minute)
	case s < 2*day:
		return fmt.Sprintf("%.0f h", s/hour)
	}
	return fmt.Sprintf("%.0f days", s/day)
}

func relative(since time.Duration) string {
	length := seconds(since.Abs().Seconds())
	if since.Abs() < 10*time.Second {
		length = fmt.Sprintf("%d s", since.Abs()/time.Second)
	}
	switch {
	case since.Abs() < time.Second:
		return "just now"
	case since < 0:
		return "in " + length
	}
	return length + " ago"
}

// phrase is a part of a sentence.
type phrase struct {
	Text   string
	IsCode bool
}

// command matches what stands in back quotes. One within a shell's single quotes is a part of a name, and does not end it.
var command = regexp.MustCompile("`(?:'[^']*'|\\\\'|[^`'])*`")

// withCode finds the commands in a cure, so that they can be set as code and still be escaped as text.
func withCode(sentence string) (phrases []phrase) {
	done := 0
	for _, span := range command.FindAllStringIndex(sentence, -1) {
		phrases = append(phrases, phrase{sentence[done:span[0]], false}, phrase{sentence[span[0]+1 : span[1]-1], true})
		done = span[1]
	}
	return append(phrases, phrase{sentence[done:], false})
}
