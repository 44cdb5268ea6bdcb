// Package ormadapter puts an outbox, and an inbox that handles each incoming message once, on a service's GORM connection.
//
// An [Outbox] enqueues events on a transaction. Passed to db.Use, it also enqueues the
// events of models that embed [outbox.Recorder] or are an [outbox.Emitter], in the
// transaction that writes their rows.
//
// # How the plugin works
//
// Take an order that has recorded "order.paid", and the call db.Save(&order). GORM runs a
// chain of callbacks, and the plugin has put its own among them:
//
//	(GORM begins a transaction, unless the caller has one or skips it)
//	outbox:begin     notes what the order has recorded so far, and begins a transaction if there is none
//	(GORM runs the Before hooks, and saves the associations that the order belongs to)
//	outbox:look      takes a snapshot of the order's key and recorded events, which the SQL may overwrite
//	gorm:update      runs the UPDATE; the plugin wraps this callback, to read rows back where it must
//	outbox:note      works out which models' rows were written: here, the order's
//	(GORM saves the other associations, each through a chain of its own, and runs the After hooks)
//	outbox:enqueue   builds the events of the order and of its associations, and inserts them
//	(GORM commits or rolls back the transaction, if it began one)
//	outbox:finish    ends the transaction that outbox:begin began, if any
//
// If the transaction was the caller's, the plugin never hears how it ended. The order therefore
// keeps "order.paid", and its next write asks the database whether to forget the event or
// enqueue it again.
//
// # Terms
//
//   - A write is one Create, Update or Delete statement, with its chain of callbacks.
//   - A root write is one that the caller made. The writes that save its associations leave their events to it.
//   - A bulk write has no model for each of its rows, as in an update by condition or an insert from maps.
//   - A blank model has no primary key. It only names the table, like the User in Model(&User{}).Where(...).
//   - To read back is to learn which rows a statement wrote, by adding a RETURNING clause or on MySQL by further statements.
//   - An entry is one event that a model has recorded, with its progress. A model's entries are its log.
//   - A receipt identifies the transaction or savepoint that enqueued an entry. Its outcome is whether that committed.
//   - An event is due if the current write must enqueue it.
//   - A repeat is an event that the retry of a failed write records for the second time.
package ormadapter
