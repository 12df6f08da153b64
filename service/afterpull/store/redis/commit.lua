-- Apply a change if every expectation holds.
-- KEYS  the space's index of buckets, then every bucket that the change names
-- ARGV  the change as JSON, with the size of each value in its place; then all the values, end to end
-- Returns false, or {commits before} and perhaps the fetched bucket.
-- Redis never rolls a script back, and at maxmemory only a script's first write can be refused.

local change, index = cjson.decode(ARGV[1]), KEYS[1]
local space = string.sub(index, 1, #index - #'index')
local commits = tonumber(redis.call('HGET', space .. 'head', 'commits') or 0)

local taken = 0
local function take(size)
  taken = taken + size
  return string.sub(ARGV[2], taken - size + 1, taken)
end

local function store(bucket, fields, values)
  if set(space .. bucket, fields, values) then redis.call('ZADD', index, 0, bucket) end
end

for _, step in ipairs(change.expect) do
  for i, found in ipairs(get(space .. step[1], step[2])) do
    if (found or '') ~= take(step[3][i]) then return false end
  end
end
if change.even_if_full then redis.call('ZREM', index, '') end -- a first write that is never refused
for _, bucket in ipairs(change.drop) do
  redis.call('UNLINK', space .. bucket)
  redis.call('ZREM', index, bucket)
end
for _, step in ipairs(change.remove) do
  remove(space .. step[1], step[2])
  if redis.call('EXISTS', space .. step[1]) == 0 then redis.call('ZREM', index, step[1]) end
end
for _, step in ipairs(change.put) do
  local values = {}
  for i, size in ipairs(step[3]) do values[i] = take(size) end
  store(step[1], step[2], values)
end
for _, step in ipairs(change.add) do
  local sums = get(space .. step[1], step[2])
  for i, amount in ipairs(step[3]) do sums[i] = string.format('%.17g', tonumber(sums[i] or 0) + amount) end
  store(step[1], step[2], sums)
end

if change.fetch ~= '' and commits ~= change.seen then return {commits, get_all(space .. change.fetch)} end
return {commits}
