-- wrk script. Arguments: a bearer key, and a file whose lines are sent in turn: each is a path, a space and a JSON body.

function init(args)
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Authorization"] = "Bearer " .. args[1]
  local requests, sent = {}, 0
  for line in io.lines(args[2]) do
    local path, body = line:match("(%S+) (.*)")
    requests[#requests + 1] = wrk.format(nil, path, nil, body)
  end
  next_request = function()
    sent = sent + 1
    return requests[(sent - 1) % #requests + 1]
  end
end

function request() return next_request() end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("%d %d %d", summary.requests, summary.duration, failed))
end
