package paging

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"time"
)

// A bookmark is the text in [Page.Next]. For each [walk], the progress through one set of rows, it has the position's
// time in microseconds, and then the position's number, or doneMark if the walk has reached its end.
const doneMark = -1

func (all walks) bookmark() string {
	var marks []byte
	for _, w := range all {
		microseconds, number := w.at.At.UnixMicro(), w.at.Number
		if w.at.At.IsZero() {
			microseconds = 0
		}
		if w.isDone {
			number = doneMark
		}
		marks = binary.AppendVarint(binary.AppendVarint(marks, microseconds), number)
	}
	return base64.RawURLEncoding.EncodeToString(marks)
}

// ErrBookmark means that [Query.After] is not from a page of the same query.
var ErrBookmark = errors.New("the page's position is not from this search; start again from the first page")

func (all walks) resume(bookmark string) error {
	if bookmark == "" {
		return nil
	}
	marks, err := base64.RawURLEncoding.DecodeString(bookmark)
	if err != nil {
		return ErrBookmark
	}
	reader := bytes.NewReader(marks)
	for _, w := range all {
		microseconds, timeErr := binary.ReadVarint(reader)
		number, numberErr := binary.ReadVarint(reader)
		if timeErr != nil || numberErr != nil {
			return ErrBookmark
		}
		if w.at.Number, w.isDone = number, number == doneMark; microseconds != 0 {
			w.at.At = time.UnixMicro(microseconds)
		}
	}
	if reader.Len() > 0 {
		return ErrBookmark
	}
	return nil
}
