package cli

import (
	"os"
	"runtime/debug"
)

// tuneCollector lets garbage gather while events are small, and collects it before large ones
// take the process far past its buffer. GOGC and GOMEMLIMIT win over it.
func tuneCollector(bufferBytes int) {
	// An event of the largest size is copied as it is read, and twice more by a broker's client.
	const besideBuffer = 32 << 20
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(besideBuffer + 2*min(int64(bufferBytes), 1<<60))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200)
	}
}
