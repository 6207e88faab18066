-- Applies one commit, whole or not at all. Redis keeps the writes of a script that fails midway, so
-- everything that can fail is checked before the first write.
--
-- ARGV is a row of sections, each of which starts with its length. commit.py writes it.

local call, ARGV = redis.call, ARGV
local store, index, hold, token = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local format, token_ttl, mark_ttl, history_start, history_ttl, version_end, even_if_full = unpack(ARGV, 1, 7)
local CHUNK = 1000 -- unpack() fails on several thousand values

local cursor = 8
local function section()
  local first = cursor + 1
  cursor = first + tonumber(ARGV[cursor])
  return first, cursor - 1
end

-- Reads a section that is made of sections, each of which names its key first.
local function sections()
  local at, last = section()
  local found = {}
  while at <= last do
    local stop = at + tonumber(ARGV[at])
    found[#found + 1] = { at + 1, stop }
    at = stop + 1
  end
  return found
end

local function chunked(first, last, ...)
  local sum, command, key, group = 0, ...
  for at = first, last, CHUNK do
    local stop = math.min(at + CHUNK - 1, last)
    if group then
      sum = sum + call(command, key, group, unpack(ARGV, at, stop))
    elseif key then
      sum = sum + call(command, key, unpack(ARGV, at, stop))
    else
      sum = sum + call(command, unpack(ARGV, at, stop))
    end
  end
  return sum
end

local versions_first, versions_last = section() -- key, version
local marks_first, marks_last = section() -- key
local writes_first, writes_last = section() -- key, version and body, ttl or ''
local deletions_first, deletions_last = section() -- key
local indexed_first, indexed_last = section() -- 0, name
local unindexed_first, unindexed_last = section() -- name
local due_first, due_last = section() -- timer, time or '', name
local histories = sections() -- key, records...
local entries = sections() -- stream, how many values an entry has, values...
local receipts = sections() -- stream, group, '1' to delete, ids...

-- Checks

local stored = call('HMGET', store, 'format', 'holds')
if stored[1] and tonumber(stored[1]) > tonumber(format) then return { 'newer', stored[1] } end
-- A commit that was applied before is only confirmed. PEXPIRE is a write, so a WAIT covers the first sending too.
if call('EXISTS', token) == 1 and call('PEXPIRE', token, token_ttl) == 1 then return { 'ok' } end
if call('EXISTS', hold) == 1 then return { 'held' } end

local function pending(stream, group, from, to, count)
  local reply = redis.pcall('XPENDING', stream, group, from, to, count)
  if not reply.err then return reply end
  if string.find(tostring(reply.err), 'NOGROUP', 1, true) then return {} end
  error(reply)
end

local conflict = { 'conflict' } -- then stream, group and id of each entry that is no longer pending
for _, receipt in ipairs(receipts) do
  local stream, group, first, last = ARGV[receipt[1]], ARGV[receipt[1] + 1], receipt[1] + 3, receipt[2]
  -- A batch is nearly always one run of the pending list, which one call covers.
  local found = {}
  for _, entry in ipairs(pending(stream, group, ARGV[first], ARGV[last], last - first + 1)) do
    found[entry[1]] = true
  end
  for at = first, last do
    local id = ARGV[at]
    if not found[id] and #pending(stream, group, id, id, 1) == 0 then
      conflict[#conflict + 1] = { stream, group, id }
    end
  end
end
if #conflict > 1 or chunked(marks_first, marks_last, 'EXISTS') > 0 then return conflict end
for at = versions_first, versions_last, 2 do
  if call('GETRANGE', ARGV[at], '0', version_end) ~= ARGV[at + 1] then return conflict end
end

local function expect(key, wanted)
  local found = call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then
    error({ err = 'WRONGTYPE the key ' .. key .. ' holds a ' .. found .. ' where a ' .. wanted .. ' belongs' })
  end
end

local function permitted(command, key, ...)
  if redis.acl_check_cmd and not redis.acl_check_cmd(command, key, ...) then
    error({ err = 'ERR this user may not run ' .. command .. ' on ' .. key })
  end
end

permitted('SET', token, '1')
if stored[1] ~= format then permitted('HSET', store, 'format', format) end
if marks_first <= marks_last then permitted('SET', ARGV[marks_first], '1') end
if writes_first <= writes_last then permitted('SET', ARGV[writes_first], '1') end
if deletions_first <= deletions_last then permitted('DEL', ARGV[deletions_first]) end
if indexed_first <= indexed_last or unindexed_first <= unindexed_last then
  expect(index, 'zset')
  permitted('ZADD', index, '0', '')
  permitted('ZREM', index, '')
end
local timers = {}
for at = due_first, due_last, 3 do timers[ARGV[at]] = true end
for timer in pairs(timers) do
  expect(timer, 'zset')
  permitted('ZADD', timer, '0', '')
  permitted('ZREM', timer, '')
end
for _, history in ipairs(histories) do expect(ARGV[history[1]], 'list') end
if histories[1] then
  local key = ARGV[histories[1][1]]
  permitted('RPUSH', key, '')
  permitted('LTRIM', key, '0', '0')
  permitted('PEXPIRE', key, '1')
end
local streams = {}
for _, run in ipairs(entries) do streams[ARGV[run[1]]] = true end
for stream in pairs(streams) do
  expect(stream, 'stream')
  permitted('XADD', stream, '*', '', '')
end
for _, receipt in ipairs(receipts) do
  permitted('XACK', ARGV[receipt[1]], '', '0-0')
  if ARGV[receipt[1] + 2] == '1' then permitted('XDEL', ARGV[receipt[1]], '0-0') end
end

-- Writes. A server that is full, read-only or unable to persist refuses the first, and no later one.
-- But a full server does take a DEL, and then the rest: that is how a backlog gets worked off.

if even_if_full == '1' then call('DEL', token) end
call('SET', token, '1', 'PX', token_ttl)
if stored[1] ~= format then call('HSET', store, 'format', format) end -- This upgrades an older store.

-- A mark carries the number of the last hold, so that an export can leave out the marks made after it began.
local last_hold = stored[2] or '0'
for at = marks_first, marks_last do call('SET', ARGV[at], last_hold, 'PX', mark_ttl) end

for at = writes_first, writes_last, 3 do
  if ARGV[at + 2] == '' then
    call('SET', ARGV[at], ARGV[at + 1])
  else
    call('SET', ARGV[at], ARGV[at + 1], 'PX', ARGV[at + 2])
  end
end
chunked(deletions_first, deletions_last, 'DEL')
chunked(indexed_first, indexed_last, 'ZADD', index)
chunked(unindexed_first, unindexed_last, 'ZREM', index)

for at = due_first, due_last, 3 do
  if ARGV[at + 1] == '' then
    call('ZREM', ARGV[at], ARGV[at + 2])
  else
    call('ZADD', ARGV[at], ARGV[at + 1], ARGV[at + 2])
  end
end

local history_length = -tonumber(history_start)
for _, history in ipairs(histories) do
  local key = ARGV[history[1]]
  if chunked(history[1] + 1, history[2], 'RPUSH', key) > history_length then
    call('LTRIM', key, history_start, '-1')
  end
  call('PEXPIRE', key, history_ttl)
end

for _, run in ipairs(entries) do
  local stream, width = ARGV[run[1]], tonumber(ARGV[run[1] + 1])
  for at = run[1] + 2, run[2], width do call('XADD', stream, '*', unpack(ARGV, at, at + width - 1)) end
end

for _, receipt in ipairs(receipts) do
  local stream, first = ARGV[receipt[1]], receipt[1] + 3
  chunked(first, receipt[2], 'XACK', stream, ARGV[receipt[1] + 1])
  if ARGV[receipt[1] + 2] == '1' then chunked(first, receipt[2], 'XDEL', stream) end
end

return { 'ok' }
