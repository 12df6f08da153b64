-- Read cells of several buckets at one instant.
-- KEYS  the buckets
-- ARGV  for each bucket: how many fields, then the fields; 0 asks for the whole bucket
-- Returns, for each bucket, the fields' values, or all its fields and values in turn.

local replies, at = {}, 1
for bucket, key in ipairs(KEYS) do
  local count = tonumber(ARGV[at])
  if count == 0 then
    replies[bucket] = redis.call('HGETALL', key)
  else
    replies[bucket] = redis.call('HMGET', key, unpack(ARGV, at + 1, at + count))
  end
  at = at + 1 + count
end
return replies
