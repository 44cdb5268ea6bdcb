// Package bench measures the outbox beside its peers, in one run on the same servers, and
// has the conformance checker judge what each of them delivered. It needs Linux.
//
// It is a module of its own, so that users of the outbox do not depend on the peers.
package bench
