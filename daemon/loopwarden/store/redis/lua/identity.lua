-- The store's identity, which the first to ask chooses.
local store, format, proposed = KEYS[1], ARGV[1], ARGV[2]

local stored = redis.call('HMGET', store, 'format', 'identity')
local found = stored[1] or format
if stored[2] or tonumber(found) > tonumber(format) then return { found, stored[2] or '' } end
-- A full server lets a script go on once it has written, and a backlog may be older than the first daemon.
redis.call('HDEL', store, 'identity')
redis.call('HSET', store, 'format', found, 'identity', proposed)
return { found, proposed }
