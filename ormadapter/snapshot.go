package ormadapter

import (
	"regexp"
	"slices"
	"strings"

	"gorm.io/gorm/clause"
)

// snapshot is what the plugin must learn before a statement's SQL runs, because running it changes
// the answer. GORM adds conditions as it builds the SQL, and scans returned rows over the caller's models.
type snapshot struct {
	// models has one element for each of the caller's models, in order.
	models []modelSnapshot
	// fullKeys is true if there are models, and each has every part of its primary key.
	fullKeys bool
	// hasOr is true if the condition of an update or a delete has an OR that may reach rows other than its models'.
	hasOr bool
	// ambiguousKeys is the primary keys that different models share in an insert with ON CONFLICT DO
	// NOTHING. When such a key is returned, it does not say which of those models was inserted.
	ambiguousKeys map[string]bool
	// existing is the rows that an upsert (an insert with ON CONFLICT) will conflict with, if the plugin had to look them up.
	existing existingRows
}

// modelSnapshot is a model's primary key and recorded events, as the caller passed them.
// Scanning a returned row may change the key, or replace the model with one that has recorded nothing.
type modelSnapshot struct {
	key string
	log eventLog
}

// takeSnapshot is the callback just before the statement's SQL. It fills in w.before.
func (w *write) takeSnapshot() error {
	if w.emitter == nil && !w.kind.records {
		return nil
	}
	ctx := w.db.Statement.Context
	models := w.models()
	w.before.fullKeys = len(models) > 0
	for _, r := range models {
		model := modelSnapshot{key: r.primaryKey(ctx)}
		if w.kind.records {
			model.log = *r.log()
		}
		w.before.models = append(w.before.models, model)
		w.before.fullKeys = w.before.fullKeys && r.hasFullKey(ctx)
	}
	if !w.mayHaveEvents() {
		return nil
	}
	if err := w.requireOpen(); err != nil {
		return err
	}
	w.before.hasOr = w.hasOr()
	w.before.ambiguousKeys = w.findAmbiguousKeys(models)
	var err error
	w.before.existing, err = w.findExisting(models)
	return err
}

var wordOr = regexp.MustCompile(`(?i)\bor\b`)

// hasOr reports whether the statement's condition can reach rows besides its models'. GORM appends
// the models' keys with no parentheses, so Where(a).Or(b).Delete(&user) means a OR (b AND id = 1).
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
		// GORM puts a condition in parentheses if it has an OR between spaces, but misses an OR that starts a line.
		return wordOr.MatchString(text) && !strings.Contains(strings.ToUpper(text), clause.OrWithSpace)
	})
}
