-- Take or renew a lease; with no time given, release it.
local key, holder, milliseconds = KEYS[1], ARGV[1], ARGV[2]

local current = redis.call('GET', key)
if current and current ~= holder then return 0 end
if milliseconds then
  redis.call('SET', key, holder, 'PX', milliseconds)
elseif current then
  redis.call('DEL', key)
end
return 1
