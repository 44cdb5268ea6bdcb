package compare

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed report.html.tmpl
var pageText string

// WriteHTML writes the report as one page that loads nothing and runs no script.
func (r Report) WriteHTML(out io.Writer) error {
	functions := template.FuncMap{"colour": colour, "whole": func(n int) string { return english.Sprint(n) }}
	page, err := template.New("").Funcs(functions).Parse(pageText)
	if err != nil {
		return err
	}
	charts := []chart{
		r.rateChart("Drain", "Events a second from a backlog to the broker: median and range.",
			func(b Result) Spread { return b.Drain }),
		r.rateChart("Consume", "Events a second to one consumer that keeps order: median and range.",
			func(b Result) Spread { return b.Consume }),
		r.latencyChart(),
	}
	return page.Execute(out, struct {
		Report
		Charts []chart
	}{r, append(charts, r.backlogCharts()...)})
}
