// Package source has the type of a store's Source method. It is not in package driver because
// its import path is a part of that method's released signature.
package source

import "github.com/outbox/outbox/internal/driver"

// Source is the driver's role that feeds a relay.
type Source driver.Source
