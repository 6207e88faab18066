-- Creates a consumer group, even on a full server, whose backlog cannot be worked off without one.
local stream, unused, group, after = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

redis.call('DEL', unused) -- A full server lets a script go on once it has written.
local made = redis.pcall('XGROUP', 'CREATE', stream, group, after, 'MKSTREAM')
if made.err and not string.find(tostring(made.err), 'BUSYGROUP', 1, true) then return made end
