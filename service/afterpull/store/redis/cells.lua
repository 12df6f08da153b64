-- The start of both scripts: reading and writing the cells of a bucket.
-- Redis keeps a hash compact while it has at most 512 values, each of at most 64 bytes. So that one long record
-- does not end that for its whole page, it is stored in pieces: `name`, `name+1` and so on. A short piece is the last.

local PIECE_BYTES, MOST_PIECES = 64, 5
local VALUES_PER_CALL = 2000 -- unpack fails at 8,000

local function is_page(key) return string.find(key, '}:p:', 1, true) end

local function in_parts(command, key, values)
  if #values == 0 then return {{}} end
  if #values <= VALUES_PER_CALL then return {redis.call(command, key, unpack(values))} end
  local replies = {}
  for first = 1, #values, VALUES_PER_CALL do
    replies[#replies + 1] = redis.call(command, key, unpack(values, first, math.min(first + VALUES_PER_CALL - 1, #values)))
  end
  return replies
end

-- The fields' values, with false for each that is absent.
local function get(key, fields)
  local parts = in_parts('HMGET', key, fields)
  local values = parts[1]
  for part = 2, #parts do
    for _, value in ipairs(parts[part]) do values[#values + 1] = value end
  end
  if is_page(key) then
    for i, piece in ipairs(values) do
      local number = 0
      while piece and #piece == PIECE_BYTES do
        number = number + 1
        piece = redis.call('HGET', key, fields[i] .. '+' .. number)
        values[i] = values[i] .. (piece or '')
      end
    end
  end
  return values
end

-- Every field and its value, in turn.
local function get_all(key)
  local stored = redis.call('HGETALL', key)
  if #stored == 0 or not is_page(key) then return stored end
  local cells = {}
  for i = 1, #stored, 2 do
    local field, value = stored[i], stored[i + 1]
    if not string.find(field, '+', 1, true) then
      cells[#cells + 1] = field
      cells[#cells + 1] = #value == PIECE_BYTES and get(key, {field})[1] or value
    end
  end
  return cells
end

-- Returns whether the bucket may be new.
local function set(key, fields, values)
  local cells, page = {}, is_page(key)
  for i, field in ipairs(fields) do
    local value = values[i]
    if page and #value < PIECE_BYTES * MOST_PIECES then
      for number = 1, math.floor(#value / PIECE_BYTES) do
        cells[#cells + 1] = field .. '+' .. number
        cells[#cells + 1] = string.sub(value, number * PIECE_BYTES + 1, (number + 1) * PIECE_BYTES)
      end
      value = string.sub(value, 1, PIECE_BYTES)
    end
    cells[#cells + 1] = field
    cells[#cells + 1] = value
  end
  return in_parts('HSET', key, cells)[1] == math.min(#cells, VALUES_PER_CALL) / 2
end

local function remove(key, fields)
  for i = 1, is_page(key) and #fields or 0 do
    for number = 1, MOST_PIECES - 1 do fields[#fields + 1] = fields[i] .. '+' .. number end
  end
  in_parts('HDEL', key, fields)
end

