package compare

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Row is one figure, with a cell for each broker.
type Row struct {
	Label string
	Cells []Cell
}

// Cell is a value, and its range if there were several runs.
type Cell struct{ Value, Range string }

// Table returns the figures as text, for both the terminal and the HTML page.
func (r Report) Table() (rows []Row) {
	add := func(label string, cell func(Result) Cell) {
		row := Row{Label: label}
		for _, broker := range r.Brokers {
			row.Cells = append(row.Cells, cell(broker))
		}
		rows = append(rows, row)
	}
	spread := func(label string, of func(Result) Spread) {
		add(label, func(b Result) Cell {
			switch s := of(b); {
			case s == Spread{}:
				return Cell{Value: "-"}
			case len(b.finished()) == 1:
				return Cell{Value: formatNumber(s.Median)}
			default:
				return Cell{formatNumber(s.Median), formatNumber(s.Min) + "–" + formatNumber(s.Max)}
			}
		})
	}
	count := func(label string, of func(Result) int) {
		add(label, func(b Result) Cell { return Cell{Value: english.Sprint(of(b))} })
	}
	add("An acknowledged event is", func(b Result) Cell { return Cell{Value: b.Durability.Promise} })
	spread("Drain, events/s", func(b Result) Spread { return b.Drain })
	spread("Consume, events/s", func(b Result) Spread { return b.Consume })
	spread("Latency p50, ms", func(b Result) Spread { return b.Latency.P50 })
	spread("Latency p95, ms", func(b Result) Spread { return b.Latency.P95 })
	spread("Latency p99, ms", func(b Result) Spread { return b.Latency.P99 })
	spread("Latency max, ms", func(b Result) Spread { return b.Latency.Max })
	for i, fault := range r.Workload.Faults {
		if slices.Index(r.Workload.Faults, fault) == i { // A fault that is listed twice has one row.
			spread(fmt.Sprintf("Recovery from %s, s", fault), func(b Result) Spread { return b.Recovery[fault] })
		}
	}
	count("Events", func(b Result) int { return b.Events })
	count("Lost", func(b Result) int { return b.Lost })
	count("Reordered", func(b Result) int { return b.Reordered })
	count("Duplicates without faults", func(b Result) int { return b.DuplicatesWithoutFaults })
	if len(r.Workload.Faults) > 0 {
		count("Duplicates under faults", func(b Result) int { return b.Duplicates - b.DuplicatesWithoutFaults })
	}
	add("Guarantees", func(b Result) Cell { return Cell{Value: b.judgement()} })
	return rows
}

// english prints numbers with commas between the thousands.
var english = message.NewPrinter(language.English)

// formatNumber rounds to three significant digits, which is already more than repeated runs agree on.
func formatNumber(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64) // FormatFloat's output always parses.
	if rounded >= 1000 {
		return english.Sprint(int(rounded))
	}
	return strconv.FormatFloat(math.Round(rounded*1000)/1000, 'f', -1, 64)
}
