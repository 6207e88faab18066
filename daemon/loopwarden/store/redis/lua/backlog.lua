-- Returns how many entries a group has yet to take or acknowledge.
local stream, name = KEYS[1], ARGV[1]

local function named(row)
  local values = {}
  for at = 1, #row, 2 do values[row[at]] = row[at + 1] end
  return values
end

local length = redis.call('XLEN', stream)
if redis.call('EXISTS', stream) == 0 then return 0 end
local group
for _, row in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  if named(row).name == name then group = named(row) end
end
if not group then return length end

local position, info = group['last-delivered-id'], named(redis.call('XINFO', 'STREAM', stream))
if position == info['last-generated-id'] then return group.pending end

-- Redis's own count is missing or wrong once an entry has been deleted, or its log has been replayed.
-- So count on both sides of the group's position, until the shorter side ends. Where acknowledged
-- entries are deleted, only the pending ones lie behind it, however long the backlog is.
local behind, behind_from, ahead, ahead_from, page = 0, '-', 0, '(' .. position, 1
while true do
  local older = redis.call('XRANGE', stream, behind_from, position, 'COUNT', page)
  behind = behind + #older
  if #older < page or older[page][1] == position then return group.pending + length - behind end
  local newer = redis.call('XRANGE', stream, ahead_from, '+', 'COUNT', page)
  ahead = ahead + #newer
  if #newer < page then return group.pending + ahead end
  behind_from, ahead_from, page = '(' .. older[page][1], '(' .. newer[page][1], math.min(page * 2, 128)
end
