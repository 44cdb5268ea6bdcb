package cli

import (
	"os"
	"runtime/debug"
)

// tuneCollector lets garbage gather while events are small, and collects it before large ones
// take the process far past its buffer. GOGC and GOMEMLIMIT win over it.
func tuneCollector(bufferBytes int) {
	// Room for the program itself, and for a client's copy of an event of the largest size.
	const besideBuffer = 32 << 20
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(besideBuffer + 2*int64(bufferBytes))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200)
	}
}
