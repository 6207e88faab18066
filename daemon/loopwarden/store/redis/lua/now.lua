-- Returns the server's time in milliseconds, read off a key's expiry. TIME would be simpler, but it is in
-- none of the ACL categories that the store needs.
local key = KEYS[1]

if redis.call('PTTL', key) <= 0 then
  redis.call('DEL', key) -- A full server lets a script go on once it has written.
  redis.call('SET', key, '', 'EX', 86400)
end
return redis.call('PEXPIRETIME', key) - redis.call('PTTL', key)
