-- Adds jobs to one queue, in order. It returns 1 if the queue is paused, and then adds none, or else 0.
-- ARGV has the start of a job's key, the time in milliseconds and the priority, and then each job's id, name, data and options.
local meta, waiting, prioritized, priorityCounter, marker, events = unpack(KEYS)
local keyStart, now, priority = ARGV[1], ARGV[2], tonumber(ARGV[3])

-- Versions 5 and 6 keep a paused queue's jobs in different lists. In the wrong one a job is lost, or jumps ahead.
local isPaused, keptEvents = unpack(redis.call('HMGET', meta, 'paused', 'opts.maxLenEvents'))
if isPaused then
  return 1
end
keptEvents = keptEvents or 10000

-- Redis does not undo a script that fails, as on a forbidden command, and a job whose hash exists counts as added. So the
-- hash is written last, by a command that is tried here first.
redis.call('HSET', meta, 'opts.maxLenEvents', keptEvents)
redis.call('ZADD', marker, 0, '0') -- This wakes an idle worker.

for i = 4, #ARGV, 4 do
  local id, name = ARGV[i], ARGV[i + 1]
  if redis.call('EXISTS', keyStart .. id) == 0 then
    redis.call('XADD', events, '*', 'event', 'added', 'jobId', id, 'name', name)
    redis.call('XADD', events, 'MAXLEN', '~', keptEvents, '*', 'event', 'waiting', 'jobId', id)
    if priority == 0 then
      redis.call('LPUSH', waiting, id)
    else
      redis.call('ZADD', prioritized, priority * 2 ^ 32 + redis.call('INCR', priorityCounter) % 2 ^ 32, id)
    end
    redis.call('HSET', keyStart .. id,
      'name', name, 'data', ARGV[i + 2], 'opts', ARGV[i + 3], 'timestamp', now, 'delay', '0', 'priority', ARGV[3])
  end
end
return 0
