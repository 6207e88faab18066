-- Drops some of the oldest entries that are surplus or too old, and that no group needs.
-- Returns how many went; the caller repeats it, so that the server is never held for long.
local stream, keep, older_than, most = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local function split(id)
  local time, sequence = string.match(id, '(%d+)-(%d+)')
  return tonumber(time), tonumber(sequence)
end

local function before(one, other)
  local time, sequence = split(one)
  local other_time, other_sequence = split(other)
  return time < other_time or (time == other_time and sequence < other_sequence)
end

local length = redis.call('XLEN', stream)
if length == 0 then return 0 end

local last_unneeded, first_pending
for _, row in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  local group = {}
  for at = 1, #row, 2 do group[row[at]] = row[at + 1] end
  local position = group['last-delivered-id']
  if not last_unneeded or before(position, last_unneeded) then last_unneeded = position end
  local pending = redis.call('XPENDING', stream, group.name, '-', '+', 1)[1]
  if pending and (not first_pending or before(pending[1], first_pending)) then first_pending = pending[1] end
end

local dropped = 0
for _, entry in ipairs(redis.call('XRANGE', stream, '-', last_unneeded or '+', 'COUNT', most)) do
  if first_pending and not before(entry[1], first_pending) then break end
  if length - dropped <= keep and split(entry[1]) >= older_than then break end
  dropped = dropped + 1
end
if dropped > 0 then redis.call('XTRIM', stream, 'MAXLEN', length - dropped) end
return dropped
