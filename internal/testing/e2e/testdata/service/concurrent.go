package main

// The test leaves this file out of the release's build, so an upgrade also takes up concurrency, and a rollback drops it.
func init() { subscriberConfig.Concurrency = 8 }
