// Package parallel reads many things, such as tenants' stores, a few at a time.
package parallel

import "golang.org/x/sync/errgroup"

// atOnce keeps the reads from taking all of a database's connections.
const atOnce = 4

// Map returns what a function gives for each item, in their order.
func Map[Item, Result any](items []Item, read func(Item) Result) []Result {
	results := make([]Result, len(items))
	var reading errgroup.Group
	reading.SetLimit(atOnce)
	for i, item := range items {
		reading.Go(func() error {
			results[i] = read(item)
			return nil
		})
	}
	_ = reading.Wait() // Any failure is a part of its result.
	return results
}
