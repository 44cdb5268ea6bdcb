package compare

import (
	"fmt"
	"slices"
	"time"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
)

// Report is a comparison's result, and its JSON form.
type Report struct {
	StartedAt time.Time `json:"started_at"`
	// Cores is how many CPU cores this program could use.
	Cores int `json:"cores"`
	// Database gives the server's version and durability settings.
	Database string   `json:"database"`
	Workload Workload `json:"workload"`
	Brokers  []Result `json:"brokers"`
}

// Result is one broker's figures. The counts are totals of all its runs, and each [Spread] covers the runs that finished.
type Result struct {
	Name       string            `json:"name"`
	Durability target.Durability `json:"durability"`
	// Problems lists broken guarantees, and runs that did not finish. It is empty if all is well.
	Problems  []string `json:"problems"`
	Events    int      `json:"events"`
	Lost      int      `json:"lost"`
	Reordered int      `json:"reordered"`
	// Duplicates includes DuplicatesWithoutFaults.
	Duplicates              int `json:"duplicates"`
	DuplicatesWithoutFaults int `json:"duplicates_without_faults"`

	Drain    Spread            `json:"drain_per_second"`
	Consume  Spread            `json:"consume_per_second"`
	Latency  Latency[Spread]   `json:"latency_ms"`
	Recovery map[string]Spread `json:"recovery_seconds"`
	Runs     []Run             `json:"runs"`
}

// Spread is the median and the range of one figure over several runs.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// Latency holds percentiles of the time from when an event was scheduled to be written to its first delivery.
type Latency[T float64 | Spread] struct {
	P50 T `json:"p50"`
	P95 T `json:"p95"`
	P99 T `json:"p99"`
	Max T `json:"max"`
}

// Run is one pass of the workload through one broker. It has a phase without faults, which
// measures speed, and then a phase with faults, which measures recovery.
type Run struct {
	// Finished is false if the phase without faults failed. The run's speeds are then left out of the spreads.
	Finished bool `json:"finished"`
	// Undelivered counts the events that were still on their way when the run stopped waiting for them.
	Undelivered int              `json:"undelivered"`
	Drain       float64          `json:"drain_per_second"`
	Consume     float64          `json:"consume_per_second"`
	Latency     Latency[float64] `json:"latency_ms"`
	// Distribution is a curve of the latency in milliseconds (Y) against the percentile (X).
	Distribution []Point `json:"latency_distribution"`
	// Backlog is a curve of how many events were due and not yet consumed (Y), against the
	// seconds into the phase with faults (X).
	Backlog       []Point         `json:"backlog"`
	Faults        []Fault         `json:"faults"`
	WithoutFaults history.Verdict `json:"without_faults"`
	UnderFaults   history.Verdict `json:"under_faults"`
}

// Point is a point of a curve.
type Point struct {
	X float64 `json:"x"`
	Y float64 `json:"y"`
}

// Fault is a fault that was injected. Began and Ended are seconds into the phase with faults.
type Fault struct {
	Name  string  `json:"name"`
	Began float64 `json:"began"`
	Ended float64 `json:"ended"`
	// Recovery is the seconds from Ended until every event that was due by then has been consumed.
	Recovery float64 `json:"recovery"`
}

// IsSound reports whether every run finished with every guarantee kept.
func (r Report) IsSound() bool {
	return !slices.ContainsFunc(r.Brokers, func(b Result) bool { return len(b.Problems) > 0 })
}

// Caution returns a warning if the brokers' speeds cannot fairly be compared, and otherwise "".
func (r Report) Caution() string {
	for _, broker := range r.Brokers {
		promise := broker.Durability.Promise
		if promise != r.Brokers[0].Durability.Promise || promise == unknownPromise && len(r.Brokers) > 1 {
			return "These brokers' acknowledgements are not known to promise the same, so their speeds are not of like things."
		}
	}
	return ""
}

// add appends a run, and brings the counts and spreads up to date. The problem is nil if the run went well.
func (r *Result) add(run Run, problem error) {
	r.Runs = append(r.Runs, run)
	if problem != nil {
		r.Problems = append(r.Problems, fmt.Sprintf("run %d: %v", len(r.Runs), problem))
	}
	r.DuplicatesWithoutFaults += run.WithoutFaults.Duplicates
	for _, v := range []history.Verdict{run.WithoutFaults, run.UnderFaults} {
		r.Events += v.Committed
		r.Lost += v.Lost
		r.Duplicates += v.Duplicates
		r.Reordered += v.Reordered
	}
	over := func(figure func(Run) float64) Spread {
		var values []float64
		for _, run := range r.finished() {
			values = append(values, figure(run))
		}
		return spreadOf(values)
	}
	r.Drain = over(func(r Run) float64 { return r.Drain })
	r.Consume = over(func(r Run) float64 { return r.Consume })
	r.Latency = Latency[Spread]{
		P50: over(func(r Run) float64 { return r.Latency.P50 }),
		P95: over(func(r Run) float64 { return r.Latency.P95 }),
		P99: over(func(r Run) float64 { return r.Latency.P99 }),
		Max: over(func(r Run) float64 { return r.Latency.Max }),
	}
	recoveries := map[string][]float64{}
	for _, run := range r.finished() {
		for _, fault := range run.Faults {
			recoveries[fault.Name] = append(recoveries[fault.Name], fault.Recovery)
			r.Recovery[fault.Name] = spreadOf(recoveries[fault.Name])
		}
	}
}

// isBroken reports whether a guarantee was broken. Duplicates break none.
func isBroken(v history.Verdict) bool { return v.Lost+v.Phantom+v.Reordered+v.Corrupt > 0 }

// judgement says briefly whether the broker kept the guarantees, for the report's table.
func (r *Result) judgement() string {
	switch {
	case slices.ContainsFunc(r.Runs, func(run Run) bool { return isBroken(run.WithoutFaults) || isBroken(run.UnderFaults) }):
		return "BROKEN"
	case len(r.Problems) > 0:
		return "did not finish"
	}
	return "kept"
}

func (r *Result) finished() []Run {
	return slices.DeleteFunc(slices.Clone(r.Runs), func(run Run) bool { return !run.Finished })
}

func spreadOf(values []float64) Spread {
	if len(values) == 0 {
		return Spread{}
	}
	values = slices.Sorted(slices.Values(values))
	return Spread{Median: (values[(len(values)-1)/2] + values[len(values)/2]) / 2, Min: values[0], Max: values[len(values)-1]}
}
