package transports

import "fmt"

// ErrThrottled is an [ErrNotSent] for a broker that works, and has asked this client to slow
// down. The forwarder sends the message again, and logs the cause. It comes back within
// moments, so a transport should spend a little of the batch's time waiting before it reports this.
var ErrThrottled = fmt.Errorf("%w: throttled", ErrNotSent)
