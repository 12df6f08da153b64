-- Apply a change if every expectation holds.
-- KEYS  the space's index of buckets, then every bucket that the change names
-- ARGV  the change as JSON, with only the sizes of its values; then all the values, end to end
-- Returns false, or {commits before} and perhaps the fetched bucket.
-- Redis never rolls a script back, and at maxmemory only a script's first write can be refused.

local change, index = cjson.decode(ARGV[1]), KEYS[1]
local space = string.sub(index, 1, #index - #'index')
local commits = tonumber(redis.call('HGET', space .. 'head', 'commits') or 0)

if change.only_if_seen and commits ~= change.seen then return false end

local sizes, values_taken, bytes_taken = change.sizes, 0, 0
local function take()
  local first = bytes_taken + 1
  values_taken = values_taken + 1
  bytes_taken = bytes_taken + sizes[values_taken]
  return first > bytes_taken and '' or string.sub(ARGV[2], first, bytes_taken)
end

local function store(bucket, fields, values)
  if set(space .. bucket, fields, values) then redis.call('ZADD', index, 0, bucket) end
end

for at, bucket in ipairs(change.expect[1]) do
  for _, found in ipairs(get(space .. bucket, change.expect[2][at])) do
    if (found or '') ~= take() then return false end
  end
end
if change.even_if_full then redis.call('ZREM', index, '') end -- a first write that is never refused
for _, bucket in ipairs(change.drop) do
  redis.call('UNLINK', space .. bucket)
  redis.call('ZREM', index, bucket)
end
for bucket, fields in pairs(change.remove) do
  remove(space .. bucket, fields)
  if redis.call('EXISTS', space .. bucket) == 0 then redis.call('ZREM', index, bucket) end
end
for at, bucket in ipairs(change.put[1]) do
  local fields, values = change.put[2][at], {}
  for i = 1, #fields do values[i] = take() end
  store(bucket, fields, values)
end
for bucket, amounts in pairs(change.add) do
  local fields = {}
  for field in pairs(amounts) do fields[#fields + 1] = field end
  local sums = get(space .. bucket, fields)
  for i, field in ipairs(fields) do sums[i] = string.format('%.17g', tonumber(sums[i] or 0) + amounts[field]) end
  store(bucket, fields, sums)
end

if change.fetch ~= '' and commits ~= change.seen then return {commits, get_all(space .. change.fetch)} end
return {commits}
