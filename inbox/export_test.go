package inbox

import "time"

// SetSlowHandler shortens the 30 seconds after which the inbox takes a handler to be stuck.
func (in *Inbox[Tx]) SetSlowHandler(after time.Duration) { in.slowHandler = after }
