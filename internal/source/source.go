// Package source has the type of a store's Source method. The type cannot move to package driver,
// because its import path is a part of that method's released signature.
package source

import "github.com/outbox/outbox/internal/driver"

// Source is the part of a database driver from which a relay (a running forwarder) gets the events to publish.
type Source driver.Source
