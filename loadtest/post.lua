-- wrk script. Arguments: a bearer key, a JSON body, and perhaps a file whose lines take the place of %s in turn.

function init(args)
  wrk.method, wrk.body = "POST", args[2]
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Authorization"] = "Bearer " .. args[1]
  local requests, sent = {}, 0
  if args[3] then
    for line in io.lines(args[3]) do requests[#requests + 1] = wrk.format(nil, nil, nil, args[2]:format(line)) end
  else
    requests[1] = wrk.format()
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
