package cli

import (
	"os"
	"runtime/debug"
)

// tuneGarbageCollector makes collections rarer while events are small, and sets a memory limit so that
// large events do not take the process far past bufferBytes, which is the size of the events that the
// relay may hold in memory. It leaves alone whichever of GOGC and GOMEMLIMIT the user has set.
func tuneGarbageCollector(bufferBytes int) {
	// This is room for the program itself, and for a broker client's copy of an event of the largest size.
	const besideBuffer = 32 << 20
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(besideBuffer + 2*int64(bufferBytes))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200)
	}
}
