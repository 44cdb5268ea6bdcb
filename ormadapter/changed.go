package ormadapter

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"gorm.io/gorm/clause"
)

// This file pairs the rows that an Update or a Delete wrote with the caller's models.

// changedRows returns the rows of an Update or a Delete.
func (w *write) changedRows() ([]row, error) {
	ctx, rows := w.db.Statement.Context, w.rows()
	given := map[string]eventLog{}
	for _, model := range w.before.models {
		given[model.key] = model.log
	}
	for _, r := range rows {
		if log, found := given[r.primaryKey(ctx)]; found && w.kind.records && w.replacesModels() {
			*r.log() = log
		}
	}
	// Without an Or, a key that was not given is a model's new key, or the database's spelling of its old one.
	strayed := w.before.hasOr && slices.ContainsFunc(w.stored, func(stored storedRow) bool {
		_, wasGiven := given[stored.primaryKey(ctx)]
		return !wasGiven
	})
	if strayed && w.before.wholeKeys && w.setsKey {
		return nil, fmt.Errorf("outbox: the update has an Or and changes the primary key of %s, so there is no telling "+
			"which row it wrote; %s", w.db.Statement.Schema.Name, groupTheOr)
	}
	if w.reading != readNothing && (!w.before.wholeKeys || strayed || len(w.stored) > len(w.before.models)) {
		return w.matchStored(rows, given), nil
	}
	if w.count() < len(rows) {
		return nil, w.unclear()
	}
	named := 0
	for i := range rows {
		r := &rows[i]
		if r.silent = r.primaryKey(ctx) == ""; !r.silent { // A blank model only names the table.
			named++
		}
		if r.isCopy && len(rows) == 1 && w.reading == readWholeRows {
			r.adopt(ctx, w.stored[i])
		}
	}
	if w.count() > named {
		w.warnOfUnaskedRows()
	}
	return rows, nil
}

const groupTheOr = "to write only the model's row, group the conditions: Where(db.Where(a).Or(b))"

var (
	errWroteAnotherRow = errors.New("they were recorded on one model, and an Or led the statement to another row; " + groupTheOr)
	wordOr             = regexp.MustCompile(`(?i)\bor\b`)
)

// hasOr reports whether the statement's condition can reach rows besides its models'. GORM
// appends their keys with no parentheses: Where(a).Or(b) becomes a OR b AND id = 1.
func (w *write) hasOr() bool {
	where, _ := w.db.Statement.Clauses["WHERE"].Expression.(clause.Where)
	return slices.ContainsFunc(where.Exprs, func(condition clause.Expression) bool {
		var text string
		switch typed := condition.(type) {
		case clause.OrConditions:
			return true
		case clause.Expr:
			text = typed.SQL
		case clause.NamedExpr:
			text = typed.SQL
		}
		// GORM puts text in parentheses if its OR is between spaces, but not if it starts a line.
		return wordOr.MatchString(text) && !strings.Contains(strings.ToUpper(text), clause.OrWithSpace)
	})
}

// matchStored pairs the rows that a bulk write read back with the caller's models. A row that has none speaks for itself.
func (w *write) matchStored(models []row, given map[string]eventLog) (written []row) {
	ctx := w.db.Statement.Context
	byKey := map[string]int{}
	for i, stored := range w.stored {
		byKey[stored.primaryKey(ctx)] = i
	}
	spokenFor := map[int]bool{}
	for _, r := range models {
		key := r.primaryKey(ctx)
		i, isStored := byKey[key]
		_, wasGiven := given[key]
		switch {
		case key == "":
			r.silent = true // A blank model only names the table.
		case w.before.wholeKeys && (!isStored || !wasGiven):
			// An Or has missed its row. RETURNING may have filled it with another.
			r.silent, r.cannotRecord = true, errWroteAnotherRow
		case !isStored && r.hasWholeKey(ctx):
			continue
		case !isStored || !wasGiven && !w.hasList() && len(w.stored) > 1:
			// It has part of a key, or RETURNING has filled it with the first of several rows.
			r.silent = true
			r.cannotRecord = fmt.Errorf("they were recorded on one model, which does not name the %d rows that were written; "+
				"load the models and write those", len(w.stored))
		case !wasGiven && !w.returnsAllColumns():
			r.silent = true // It has only the columns that the caller asked for.
		default:
			if spokenFor[i] = true; r.isCopy {
				r.adopt(ctx, w.stored[i])
			}
		}
		written = append(written, r)
	}
	for i, stored := range w.stored {
		if spokenFor[i] {
			continue
		}
		if w.reading == readWholeRows {
			written = append(written, stored.row)
		} else {
			w.warnOfUnaskedRows()
		}
	}
	return written
}
