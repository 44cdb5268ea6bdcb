package bench

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// drawDrains draws BenchmarkDrain's rates, if it ran: a panel for each broker, with its own scale.
func (f *figures) drawDrains(path string) error {
	const left, width, rowHeight = 190, 480, 22
	names := map[string]string{
		"Drain/redis": "Redis, in memory", "Drain/redis-synced": "Redis, appendfsync always",
		"Drain/rabbitmq": "RabbitMQ, quorum queue", "Drain/kafka": "Kafka, acks=all",
		brokerAlone.name: "the broker, no database", watermillOffsets.name: "Watermill, offsets", watermillQueue.name: "Watermill, queue",
		textbook.name: "textbook loop", debeziumPeer.name: "Debezium", ours.name: "outbox", oursWithoutHistory.name: "outbox, keeping no history",
	}
	var bars []label
	scales := map[string]float64{}
	for _, of := range f.order {
		if names[of.benchmark] != "" && names[of.contender] != "" && of.unit == "events/s" {
			_, _, highest := f.spread(of)
			bars, scales[of.benchmark] = append(bars, of), max(scales[of.benchmark], highest)
		}
	}
	if len(bars) == 0 {
		return nil
	}
	var body strings.Builder
	y := 26
	for i, of := range bars {
		if i == 0 || bars[i-1].benchmark != of.benchmark {
			y += 36
			fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="bold">%s</text>`+"\n", y-4, names[of.benchmark])
		}
		median, lowest, highest := f.spread(of)
		x := func(rate float64) float64 { return left + width*rate/scales[of.benchmark] }
		colour := map[string]string{ours.name: "#1f6fd0", oursWithoutHistory.name: "#8db8ec", brokerAlone.name: "#d5d9de"}[of.contender]
		y += rowHeight
		fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y-5, names[of.contender])
		fmt.Fprintf(&body, `<path d="M%d %dH%.1f" stroke="%s" stroke-width="16"/>`, left, y-10, x(median), cmp.Or(colour, "#8a929c"))
		fmt.Fprintf(&body, `<path d="M%.1f %dH%.1f" stroke="#1c2128"/>`, x(lowest), y-10, x(highest))
		fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", x(highest)+6, y-5, rounded(median))
	}
	return os.WriteFile(path, fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="750" height="%d" font-family="sans-serif" font-size="13" fill="#1c2128">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="26">Events per second from a backlog: median and range. Each broker has its own scale.</text>
%s</svg>
`, y+16, body.String()), 0o644)
}
