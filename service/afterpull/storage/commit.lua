-- Apply a change if every expectation holds.
-- KEYS  the space's index of buckets, its head, then the other buckets
-- ARGV  the count of commits last seen; the key to fetch if that is stale, or 0;
--       the steps as JSON, each [verb, key, bucket name, fields, numbers], with expectations first;
--       all the values, end to end. A number is an amount to add, or else the size of the next value.
-- Returns false, or {commits before} and perhaps the fetched bucket.
-- Redis never rolls a script back, and at maxmemory only a script's first write can be refused.

local index, seen, fetch, values = KEYS[1], tonumber(ARGV[1]), KEYS[tonumber(ARGV[2])], ARGV[4]
local commits = tonumber(redis.call('HGET', KEYS[2], 'commits') or 0)

local taken = 0
local function take(size)
  taken = taken + size
  return string.sub(values, taken - size + 1, taken)
end

for _, step in ipairs(cjson.decode(ARGV[3])) do
  local verb, key, name, fields, numbers = step[1], KEYS[step[2]], step[3], step[4], step[5]
  if verb == 'expect' then
    for i, found in ipairs(redis.call('HMGET', key, unpack(fields))) do
      if (found or '') ~= take(numbers[i]) then return false end
    end
  elseif verb == 'drop' then
    redis.call('UNLINK', key)
    redis.call('ZREM', index, name)
  elseif verb == 'remove' then
    redis.call('HDEL', key, unpack(fields))
    if redis.call('EXISTS', key) == 0 then redis.call('ZREM', index, name) end
  else
    local cells, old = {}, verb == 'add' and redis.call('HMGET', key, unpack(fields))
    for i, field in ipairs(fields) do
      cells[2 * i - 1] = field
      cells[2 * i] = old and string.format('%.17g', tonumber(old[i] or 0) + numbers[i]) or take(numbers[i])
    end
    -- A bucket can be new only if all these fields are.
    if redis.call('HSET', key, unpack(cells)) == #fields then redis.call('ZADD', index, 0, name) end
  end
end

if fetch and commits ~= seen then return {commits, redis.call('HGETALL', fetch)} end
return {commits}
