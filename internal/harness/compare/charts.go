package compare

import (
	"fmt"
	"math"
	"strings"
)

// This file works out where everything in a chart goes, in SVG units from the top left. report.html.tmpl draws it.

const (
	chartWidth = 520
	marginLeft = 64
	plotRight  = chartWidth - 20
	plotTop    = 22
)

// colours can be told apart with any kind of colour vision.
var colours = []string{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"}

func colour(broker int) string { return colours[broker%len(colours)] }

type (
	// chart is one picture. Left and Bottom are the edges of its plot area, Notes are the
	// brokers' names beside the bars, and Bands shade the periods in which a fault was injected.
	chart struct {
		Title, Caption        string
		Height, Left, Bottom  float64
		XTicks, YTicks, Notes []label
		Bars, Bands           []bar
		Lines                 []line
	}
	label struct {
		X, Y float64
		Text string
	}
	// bar is a rectangle. In a chart of rates it has a whisker, a line from the position Low to High that shows the runs' range.
	bar struct {
		X, Y, Width, Height, Low, High float64
		Colour, Text                   string
	}
	line struct{ Points, Colour string }
)

// axis maps the values from low to high onto the positions from "from" to "to".
type axis struct{ low, high, from, to float64 }

func (a axis) at(value float64) float64 {
	return math.Round(10*(a.from+(value-a.low)/(a.high-a.low)*(a.to-a.from))) / 10
}

// roundSteps returns an axis's ticks from zero to at least top, in about five steps of 1, 2 or 5 times a power of ten.
func roundSteps(top float64) (steps []float64) {
	top = max(top, 1)
	step := math.Pow(10, math.Floor(math.Log10(top/5)))
	for _, factor := range []float64{2, 2.5, 2} {
		if top/step > 5 {
			step *= factor
		}
	}
	for i := 0.0; (i-1)*step < top; i++ {
		steps = append(steps, i*step)
	}
	return steps
}

func newChart(title, caption string, height float64) chart {
	return chart{Title: title, Caption: caption, Height: height, Left: marginLeft, Bottom: height - 26}
}

func (c *chart) addLine(points []Point, x, y func(float64) float64, broker int) {
	var text strings.Builder
	for _, p := range points {
		fmt.Fprint(&text, x(p.X), ",", y(p.Y), " ")
	}
	c.Lines = append(c.Lines, line{text.String(), colour(broker)})
}

// rateChart has a bar for each broker's median, with a whisker for its range.
func (r Report) rateChart(title, caption string, of func(Result) Spread) chart {
	const rowHeight = 34
	c := newChart(title, caption, plotTop+26+rowHeight*float64(len(r.Brokers)))
	c.Left = 96 // Room for the brokers' names.
	top := 0.0
	for _, broker := range r.Brokers {
		top = max(top, of(broker).Max)
	}
	steps := roundSteps(top)
	x := axis{0, steps[len(steps)-1], c.Left, plotRight - 40}
	for _, step := range steps {
		c.XTicks = append(c.XTicks, label{X: x.at(step), Text: formatNumber(step)})
	}
	for i, broker := range r.Brokers {
		s, y := of(broker), plotTop+rowHeight*(float64(i)+0.5)
		c.Notes = append(c.Notes, label{c.Left - 8, y, broker.Name})
		c.Bars = append(c.Bars, bar{
			X: c.Left, Y: y, Width: x.at(s.Median) - c.Left, Low: x.at(s.Min), High: x.at(s.Max),
			Colour: colour(i), Text: formatNumber(s.Median),
		})
	}
	return c
}

// latencyChart has two logarithmic axes, to show the tail: p90, p99 and p99.9 are evenly spaced, as are 1, 10 and 100 ms.
func (r Report) latencyChart() chart {
	const caption = "Milliseconds from due to consumed, by percentile, at %d events a second. One line per run."
	c := newChart("Latency distribution", english.Sprintf(caption, r.Workload.Rate), 250)
	low, high := 0.0, 1.0
	logOf := func(ms float64) float64 { return math.Log10(max(ms, 0.01)) }
	for _, broker := range r.Brokers {
		for _, run := range broker.finished() {
			for _, p := range run.Distribution {
				low, high = min(low, math.Floor(logOf(p.Y))), max(high, math.Ceil(logOf(p.Y)))
			}
		}
	}
	xAxis, y := axis{0, 3, marginLeft, plotRight}, axis{low, high, c.Bottom, plotTop}
	x := func(percentile float64) float64 { return xAxis.at(-math.Log10(1 - percentile/100)) }
	for _, percentile := range []float64{0, 50, 90, 95, 99, 99.9} {
		c.XTicks = append(c.XTicks, label{X: x(percentile), Text: "p" + formatNumber(percentile)})
	}
	for power := low; power <= high; power++ {
		c.YTicks = append(c.YTicks, label{Y: y.at(power), Text: formatNumber(math.Pow(10, power))})
	}
	for i, broker := range r.Brokers {
		for _, run := range broker.finished() {
			c.addLine(run.Distribution, x, func(ms float64) float64 { return y.at(logOf(ms)) }, i)
		}
	}
	return c
}

// backlogCharts returns a chart of each broker's first run under faults, all on the same scales.
func (r Report) backlogCharts() (charts []chart) {
	var longest, highest float64
	for _, broker := range r.Brokers {
		for _, p := range broker.Runs[0].Backlog {
			longest, highest = max(longest, p.X), max(highest, p.Y)
		}
	}
	seconds, events := roundSteps(longest), roundSteps(highest)
	for i, broker := range r.Brokers {
		run := broker.Runs[0]
		if len(run.Backlog) == 0 {
			continue
		}
		const caption = "Events due and not yet consumed, in the first run. Faults are shaded."
		c := newChart("Backlog under faults: "+broker.Name, caption, 250)
		x := axis{0, seconds[len(seconds)-1], marginLeft, plotRight}
		y := axis{0, events[len(events)-1], c.Bottom, plotTop}
		for _, step := range seconds {
			c.XTicks = append(c.XTicks, label{X: x.at(step), Text: formatNumber(step) + " s"})
		}
		for _, step := range events {
			c.YTicks = append(c.YTicks, label{Y: y.at(step), Text: formatNumber(step)})
		}
		for n, fault := range run.Faults {
			// Labels take turns between two heights, since faults can be close together.
			labelY := float64(8 + n%2*11)
			left, right := x.at(fault.Began), x.at(fault.Ended)
			c.Bands = append(c.Bands, bar{X: left, Y: labelY, Width: right - left, Height: c.Bottom - plotTop, Text: fault.Name})
		}
		c.addLine(run.Backlog, x.at, y.at, i)
		charts = append(charts, c)
	}
	return charts
}
