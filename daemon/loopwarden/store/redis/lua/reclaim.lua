-- Takes over idle pending entries, then forgets the consumers that are left with none.
--
-- XCLAIM and XAUTOCLAIM silently drop a pending entry that was deleted. Here it stays pending,
-- so that it can be given its outcome and be acknowledged in one commit, like any other.
local stream, group, consumer, idle, count = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local range = idle == '0' and { '-', '+', count } or { 'IDLE', idle, '-', '+', count }
local entries = {}
for _, pending in ipairs(redis.call('XPENDING', stream, group, unpack(range))) do
  local id = pending[1]
  local entry = redis.call('XRANGE', stream, id, id)[1]
  if entry then redis.call('XCLAIM', stream, group, consumer, '0', id, 'JUSTID') end
  entries[#entries + 1] = entry or { id, {} }
end

-- A living consumer loses nothing by this: its next read makes it again.
for _, row in ipairs(redis.call('XINFO', 'CONSUMERS', stream, group)) do
  local other = {}
  for at = 1, #row, 2 do other[row[at]] = row[at + 1] end
  if other.name ~= consumer and other.pending == 0 and other.idle >= tonumber(idle) then
    redis.call('XGROUP', 'DELCONSUMER', stream, group, other.name)
  end
end
return entries
