-- Read cells of several buckets at one instant.
-- KEYS  the buckets
-- ARGV  as JSON, a list of fields for each bucket; an empty one asks for the whole bucket
-- Returns, for each bucket, the fields' values, or all its fields and values in turn.

local replies = {}
for bucket, fields in ipairs(cjson.decode(ARGV[1])) do
  replies[bucket] = #fields == 0 and get_all(KEYS[bucket]) or get(KEYS[bucket], fields)
end
return replies
