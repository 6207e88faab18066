-- Returns the store's format and identity. This upgrades an older format, and gives a new store the
-- proposed identity. A store of a newer format is left as it is.
local store, format, proposed = KEYS[1], ARGV[1], ARGV[2]

local found, identity = unpack(redis.call('HMGET', store, 'format', 'identity'))
if found and tonumber(found) > tonumber(format) then return { found, '' } end
if found ~= format or not identity then
  -- A full server lets a script go on after any deletion, and a daemon must start there to clear the backlog.
  redis.call('HDEL', store, 'unused')
  redis.call('HSET', store, 'format', format, 'identity', identity or proposed)
end
return { format, identity or proposed }
