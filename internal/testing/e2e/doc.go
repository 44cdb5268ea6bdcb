// Package e2e tests the built outbox command against real databases and brokers.
package e2e
