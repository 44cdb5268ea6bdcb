package bench

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/outbox/outbox/internal/testing/testenv"
)

var (
	rounds   = flag.Int("rounds", 3, "how often to take each figure")
	results  = flag.String("results", "", "a `directory` for the figures and the chart")
	steady   = flag.Duration("steady", 30*time.Minute, "how long BenchmarkSteady runs")
	profiles = flag.String("profiles", "", "a `directory` for a CPU profile of each relay and consumer")
)

func TestMain(m *testing.M) {
	if job := os.Getenv(jobVariable); job != "" {
		if err := runJob(job); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testenv.AtExit(func() error { return taken.publish(*results) })
	testenv.Main(m)
}
