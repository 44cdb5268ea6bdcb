package console

import (
	"fmt"
	"strings"
	"time"
)

// These are the size of a chart's viewBox, in templates/parts.html.
const chartWidth, chartHeight = 100, 30

// chart is the points of an SVG line, and of the area under it. Its scale starts at zero.
type chart struct {
	Line, Area string
	// Peak is the value at the top, in words.
	Peak string
}

// newChart spreads the samples over the width, so that a chart which has just begun fills it too.
func newChart(samples []sample, valueOf func(sample) float64, inWords func(float64) string) chart {
	if len(samples) == 1 {
		samples = []sample{{at: samples[0].at.Add(-time.Second), topics: samples[0].topics}, samples[0]}
	}
	peak := 0.0
	for _, s := range samples {
		peak = max(peak, valueOf(s))
	}
	span := samples[len(samples)-1].at.Sub(samples[0].at)
	points := make([]string, len(samples))
	for i, s := range samples {
		height := 0.0
		if peak > 0 {
			height = valueOf(s) / peak
		}
		const margin = 2 // It keeps the line's own width inside the box.
		x, y := chartWidth*float64(s.at.Sub(samples[0].at))/float64(span), chartHeight-1-height*(chartHeight-1-margin)
		points[i] = fmt.Sprintf("%.1f,%.1f", x, y)
	}
	line := strings.Join(points, " ")
	return chart{Line: line, Area: fmt.Sprintf("0,%d %s %d,%[1]d", chartHeight, line, chartWidth), Peak: inWords(peak)}
}

// charts are the three that a topic has, and that all topics have together.
type charts struct{ Backlog, Rate, Lag chart }

func newCharts(samples []sample, figuresOf func(sample) figures) charts {
	return charts{
		Backlog: newChart(samples, func(s sample) float64 { return figuresOf(s).pending },
			func(n float64) string { return number(int64(n)) }),
		Rate: newChart(samples, func(s sample) float64 { return figuresOf(s).perSecond }, rate),
		Lag:  newChart(samples, func(s sample) float64 { return figuresOf(s).lagSeconds }, seconds),
	}
}
