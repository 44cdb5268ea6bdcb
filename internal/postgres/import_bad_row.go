package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/outbox/outbox"
)

// An import converts the rows of another outbox's table, the old table, into events. A statement
// that converts many rows fails as a whole, and PostgreSQL does not say on which row. So a step that
// fails is split in halves, again and again, until one row is left to name in the error.

// inSteps passes an import's rows to do, in order and a step at a time. If a row does not make a valid
// event, all rows before it are done, and the error names it.
func (r *importRun) inSteps(ctx context.Context, plan *importPlan, rows []oldRow, do func([]oldRow) error) error {
	for step := range slices.Chunk(rows, importStep) {
		if err := r.untilBadRow(ctx, plan, step, do); err != nil {
			return err
		}
	}
	return nil
}

func (r *importRun) untilBadRow(ctx context.Context, plan *importPlan, rows []oldRow, do func([]oldRow) error) error {
	err := do(rows)
	if !isBadRow(err) {
		return err
	} else if len(rows) == 1 {
		return fmt.Errorf("outbox: the old row with %s cannot be moved; mend it or the mapping%s, and run this again: %w",
			rows[0].label, r.hint(ctx, plan, rows[0], err), err)
	}
	if err := r.untilBadRow(ctx, plan, rows[:len(rows)/2], do); err != nil {
		return err
	}
	return r.untilBadRow(ctx, plan, rows[len(rows)/2:], do)
}

// isBadRow reports whether an error comes from a row's values, and not from the connection or the statement.
func isBadRow(err error) bool {
	state := sqlState(err)
	return pgerrcode.IsDataException(state) || pgerrcode.IsIntegrityConstraintViolation(state) ||
		errors.Is(err, outbox.ErrInvalidEvent)
}

// hint puts a bad row's failure in the old table's terms, in parentheses, or is empty if it has nothing to add.
func (r *importRun) hint(ctx context.Context, plan *importPlan, row oldRow, failure error) string {
	state := sqlState(failure)
	isNotJSON := state == pgerrcode.CharacterNotInRepertoire ||
		state == pgerrcode.InvalidTextRepresentation && strings.Contains(failure.Error(), "json")
	if isNotJSON && plan.columns["payload"].exists() {
		return " (a payload that is not JSON goes to payload_binary)"
	}
	// The error of a move names only a constraint of our table. Converting the row without moving it shows the field.
	rehearsed := r.read(ctx, plan.rehearsal(r.db.names, []oldRow{row}, false).each(checkConverted))
	if invalid, ok := errors.AsType[*outbox.InvalidEventError](rehearsed); ok && invalid.Reason == "is required" {
		ours := map[string]string{"AggregateID": "aggregate_id", "Type": "event_type"}[invalid.Field]
		return fmt.Sprintf(" (it has no value in %s, which is mapped to %s)", plan.columns[ours].name, ours)
	}
	return ""
}
