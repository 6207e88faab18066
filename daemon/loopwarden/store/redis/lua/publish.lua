-- Moves everything that an import has staged into place, in one step. KEYS[3...] are the streams.
local hold, store = KEYS[1], KEYS[2]
local holder, format, root, staged_root, staged_pattern = unpack(ARGV)

if redis.call('GET', hold) ~= holder then return 'lost' end
-- The hold stops commits, but not a relay or another program that adds an entry.
for at = 3, #KEYS do
  if redis.call('XLEN', KEYS[at]) > 0 then return 'occupied' end
end

redis.call('HSET', store, 'format', format)
local cursor = '0'
repeat
  local page = redis.call('SCAN', cursor, 'MATCH', staged_pattern, 'COUNT', 1000)
  for _, key in ipairs(page[2]) do
    if redis.call('EXISTS', key) == 1 then redis.call('RENAME', key, root .. string.sub(key, #staged_root + 1)) end
  end
  cursor = page[1]
until cursor == '0'
return 'ok'
