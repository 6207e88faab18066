-- Resets the idle time of pending entries. XCLAIM would acknowledge one that was deleted.
local stream, group, consumer = KEYS[1], ARGV[1], ARGV[2]

for at = 3, #ARGV do
  if redis.call('XRANGE', stream, ARGV[at], ARGV[at])[1] then
    redis.call('XCLAIM', stream, group, consumer, '0', ARGV[at], 'JUSTID')
  end
end
