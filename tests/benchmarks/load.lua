-- For wrk: sends the bodies of a file in turn, and counts the replies that are not a full success.
-- Arguments: the file, the Authorization header, and text that a reply must hold.
local requests, turn, threads = {}, 0, {}
bad = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  for body in io.lines(args[1]) do
    table.insert(requests, wrk.format("POST", nil, { Authorization = args[2] }, body))
  end
  wanted = args[3]
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, headers, body)
  if status ~= 200 or not body:find(wanted, 1, true) or (headers["ADS-Failures"] or "0") ~= "0" then
    bad = bad + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failed = failed + thread:get("bad")
  end
  print(string.format('{"rate": %f, "failed": %d, "median_ms": %f, "p99_ms": %f}',
    summary.requests / summary.duration * 1e6, failed, latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
