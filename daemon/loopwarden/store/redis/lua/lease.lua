-- Takes or renews a lease. If no time is given, this releases it.
local key, holder, milliseconds = KEYS[1], ARGV[1], ARGV[2]

local current = redis.call('GET', key)
if current and current ~= holder then return 0 end
-- A full server lets a script go on once it has written, and the reader of a backlog needs its lease.
redis.call('DEL', key)
if milliseconds then redis.call('SET', key, holder, 'PX', milliseconds) end
return 1
