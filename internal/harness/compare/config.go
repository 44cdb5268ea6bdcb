// Package compare runs one workload through several brokers, checks each run for lost, reordered
// or altered events, and reports each broker's speed beside how safely it stores a message.
package compare

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/store"
)

// Config is what to compare, and how.
type Config struct {
	Database sandbox.Provider
	Brokers  []Candidate
	Workload Workload
	// Patience is how long any wait may go without progress before its run fails.
	Patience time.Duration
	// Progress is called as each step of each run begins. Steps count from 1.
	Progress func(step, steps int, what string)
}

// Candidate is a broker to compare.
type Candidate struct {
	target.Broker
	Name string
}

// Workload is the load and the faults that every broker is given. Each field holds the flag of `outbox compare`
// with the like name, whose help describes it. Seconds and FaultSeconds hold --duration and --fault-duration.
type Workload struct {
	Events       int      `json:"events"`
	PayloadBytes int      `json:"payload_bytes"`
	Keys         int      `json:"keys"`
	Skew         float64  `json:"skew"`
	Topics       int      `json:"topics"`
	Writers      int      `json:"writers"`
	Relays       int      `json:"relays"`
	Rate         int      `json:"rate"`
	Seconds      float64  `json:"duration_seconds"`
	Faults       []string `json:"faults"`
	FaultSeconds float64  `json:"fault_duration_seconds"`
	Runs         int      `json:"runs"`
	Seed         uint64   `json:"seed"`
}

// These limits keep a mistyped flag from filling the servers' disks, or this program's memory.
const (
	maxEvents = 5_000_000
	maxBytes  = 4 << 30
)

const killRelay = "kill-relay"

// AllFaults lists the faults by name. None touches a server: they hit only this program's own connections and relays.
var AllFaults = []string{"cut", "stall", "lose-replies", killRelay}

var networkModes = map[string]proxy.Mode{"cut": proxy.Cut, "stall": proxy.Stall, "lose-replies": proxy.LoseReplies}

// Check returns an error that names the flag, if a setting is unknown or past a limit.
func (w Workload) Check() error {
	for _, fault := range w.Faults {
		if !slices.Contains(AllFaults, fault) {
			return fmt.Errorf("the fault %q is unknown; use %s, or none", fault, strings.Join(AllFaults, ", "))
		}
	}
	err := cmp.Or(
		within("events", w.Events, 100, maxEvents),
		within("payload-bytes", w.PayloadBytes, rig.MinPayloadBytes, store.DefaultMaxPayloadBytes),
		within("keys", w.Keys, 1, 1_000_000),
		within("skew", w.Skew, 0, 1),
		within("topics", w.Topics, 1, 64),
		within("writers", w.Writers, 1, 64),
		within("relays", w.Relays, 1, 16),
		within("rate", w.Rate, 10, 100_000),
		within("runs", w.Runs, 1, 100),
		within("duration", asDuration(w.Seconds), time.Second, 10*time.Minute),
		within("fault-duration", asDuration(w.FaultSeconds), 500*time.Millisecond, 30*time.Second),
	)
	if err != nil {
		return err
	}
	total := float64(w.Events) + float64(w.Rate)*w.Seconds
	if total > 2*maxEvents || total*float64(w.PayloadBytes) > maxBytes {
		return fmt.Errorf("a run would write %.0f events of %d bytes; keep it to 10 million events and 4 GiB",
			total, w.PayloadBytes)
	}
	return nil
}

func within[T int | float64 | time.Duration](flag string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return fmt.Errorf("--%s is %v; use %v to %v", flag, value, least, most)
}

func asDuration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
