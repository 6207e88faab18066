-- Takes or renews the hold that makes all commits wait. Returns the number of this hold, or nil if
-- someone else has it, or if it expired before it was renewed.
local hold, store, holder, milliseconds, renewing = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3] == '1'

if redis.call('GET', hold) ~= (renewing and holder) then return false end
-- A full server lets a script go on once it has written, and a full store must still be exportable.
redis.call('DEL', hold)
redis.call('SET', hold, holder, 'PX', milliseconds)
return redis.call('HINCRBY', store, 'holds', renewing and 0 or 1)
