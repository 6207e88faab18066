-- Removes expired documents from one page of the index. Returns the page's last name.
local index, documents, from, count = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

local names = redis.call('ZRANGEBYLEX', index, from, '+', 'LIMIT', 0, count)
for _, name in ipairs(names) do
  if redis.call('EXISTS', documents .. name) == 0 then redis.call('ZREM', index, name) end
end
return names[#names] or false
