// Package forwarder publishes a store's events through a transport, at least once and in order per key.
//
// Run a [Forwarder] in every replica of a service, or run `outbox relay`. The running forwarders share the keys evenly
// and take over from one another. A [TenantForwarder] serves many outboxes, one in each tenant's schema.
//
// # Terms
//
//   - A relay is a running forwarder.
//   - A key is a topic and an aggregate id. The events of one key are published in order.
//   - A shard is one of 64 groups of keys. One relay at a time owns it, for as long as the relay renews its lease.
//   - A session lasts from when a relay joins the others until it stops or loses its lease. The relay can then join again.
//   - An event is published once the broker has confirmed storing it. The relay then acknowledges the event to the store,
//     which takes it out of the table.
//   - A floor is the sequence number after which a scan of the table starts.
//   - A hold hides one key from those scans, for instance while its oldest event waits to be tried again.
//   - A lane is a topic that is scanned apart from the others, because it has a weight, the broker has refused it, or its
//     outlet is behind.
//   - An outlet is a transport with its own senders and backoff. There is one, and behind a router another for each webhook.
package forwarder
