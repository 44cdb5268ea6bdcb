package bench

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// label says what a figure is of.
type label struct{ benchmark, contender, unit string }

// figures holds a value for each round.
type figures struct {
	order  []label
	values map[label][]float64
}

var taken = figures{values: map[label][]float64{}}

func (f *figures) add(of label, value float64) {
	if f.values[of] == nil {
		f.order = append(f.order, of)
	}
	f.values[of] = append(f.values[of], value)
}

// record returns the value that it is given.
func (t *trial) record(unit string, value float64) float64 {
	taken.add(label{t.name, t.contender.name, unit}, value)
	if b, isBenchmark := t.tb.(*testing.B); isBenchmark {
		b.ReportMetric(value, unit)
	}
	return value
}

// compare records, round by round, the ratio of one contender's figures to another's.
func (s stage) compare(unit string, first, second string) {
	above, below := taken.values[label{s.name, first, unit}], taken.values[label{s.name, second, unit}]
	for round := range min(len(above), len(below)) {
		taken.add(label{s.name, first + " / " + second, unit}, above[round]/below[round])
	}
}

func (f *figures) spread(of label) (median, lowest, highest float64) {
	sorted := slices.Sorted(slices.Values(f.values[of]))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2, sorted[0], sorted[len(sorted)-1]
}

// rounded keeps three digits.
func rounded(value float64) string {
	if value <= 0 {
		return "0"
	}
	decimals := 2 - int(math.Floor(math.Log10(value)))
	unit := math.Pow10(-decimals)
	return message.NewPrinter(language.English).Sprintf("%.*f", max(0, decimals), math.Round(value/unit)*unit)
}

func (f *figures) publish(directory string) error {
	if len(f.order) == 0 {
		return nil
	}
	var table strings.Builder
	table.WriteString("| Benchmark | Of | Unit | Median (lowest–highest) |\n|---|---|---|---|\n")
	for _, of := range f.order {
		median, lowest, highest := f.spread(of)
		fmt.Fprintf(&table, "| %s | %s | %s | %s (%s–%s) |\n", of.benchmark, of.contender, of.unit, rounded(median), rounded(lowest), rounded(highest))
	}
	fmt.Print("\n", table.String())
	if directory == "" {
		return nil
	}
	return errors.Join(os.WriteFile(filepath.Join(directory, "bench.md"), []byte(table.String()), 0o644), f.drawDrains(filepath.Join(directory, "drain.svg")))
}
