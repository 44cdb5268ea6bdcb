package redisstreams

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// At maxmemory, Redis refuses the commands that may add data. A subscriber has two of those: XGROUP CREATE, even for a
// group that exists, and the SET that takes the lease. Yet reading is what lets an operator trim a full server, so these
// two small writes are repeated in a script with the flag allow-oom, which Redis 7 has for such writes.
//
// Where the script cannot run, a consumer whose group exists still reads. It does so without the lease until there is
// room, so that each of its processes may get the same entries.

const scriptDespiteMaxmemory = "#!lua flags=allow-oom\nreturn redis.call(unpack(ARGV))"

// despiteMaxmemory returns the error of a command that has tried to write a few bytes to key. If the server was full,
// it repeats the command in the script. If the script is refused too, it returns the first refusal, an OOM error.
func despiteMaxmemory(ctx context.Context, client redis.UniversalClient, key string, command *redis.StatusCmd) error {
	refusal := command.Err()
	if !redis.IsOOMError(refusal) {
		return refusal
	}
	err := client.Eval(ctx, scriptDespiteMaxmemory, []string{key}, command.Args()...).Err()
	// Redis 6 cannot compile the script's first line.
	if redis.IsPermissionError(err) || redis.IsOOMError(err) || redis.HasErrorPrefix(err, "Error compiling") ||
		redis.HasErrorPrefix(err, "unknown command") {
		return refusal
	}
	return err
}
