-- Apply a change if every expectation holds.
-- KEYS  the space's index of buckets, its head, then the other buckets
-- ARGV  the count of commits last seen; the key to fetch if that is stale, or 0; then the steps,
--       each as: verb, key, bucket name, number of arguments, arguments. Expectations come first.
-- Returns false, or {commits before} and perhaps the fetched bucket.
-- Redis never rolls a script back, and at maxmemory only a script's first write can be refused.

local index, seen, fetch = KEYS[1], tonumber(ARGV[1]), KEYS[tonumber(ARGV[2])]
local commits = tonumber(redis.call('HGET', KEYS[2], 'commits') or 0)

local at = 3
while at <= #ARGV do
  local verb, key, name = ARGV[at], KEYS[tonumber(ARGV[at + 1])], ARGV[at + 2]
  local first, last = at + 4, at + 3 + tonumber(ARGV[at + 3])
  if verb == 'expect' then
    for i = first, last, 2 do
      if (redis.call('HGET', key, ARGV[i]) or '') ~= ARGV[i + 1] then return false end
    end
  elseif verb == 'drop' then
    redis.call('UNLINK', key)
    redis.call('ZREM', index, name)
  elseif verb == 'remove' then
    redis.call('HDEL', key, unpack(ARGV, first, last))
  else
    local cells = {unpack(ARGV, first, last)}
    if verb == 'add' then
      local fields = {}
      for i = 1, #cells / 2 do fields[i] = cells[2 * i - 1] end
      for i, old in ipairs(redis.call('HMGET', key, unpack(fields))) do
        cells[2 * i] = string.format('%.17g', tonumber(old or 0) + tonumber(cells[2 * i]))
      end
    end
    -- A bucket can be new only if all these fields are.
    if redis.call('HSET', key, unpack(cells)) == #cells / 2 then redis.call('ZADD', index, 0, name) end
  end
  at = last + 1
end

if fetch and commits ~= seen then return {commits, redis.call('HGETALL', fetch)} end
return {commits}
