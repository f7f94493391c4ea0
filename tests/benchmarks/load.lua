-- For wrk: sends the requests of a file in turn, and counts the replies that are not a full success.
-- Each line of the file is a path, a tab and a body. The further arguments are the fields of a Load.
local requests, turn, sent, threads = {}, 0, 0, {}
local proof, least_bytes, key_prefix
bad, example = 0, "a connection broke or timed out"

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  for line in io.lines(args[1]) do
    local tab = line:find("\t", 1, true)
    table.insert(requests, wrk.format("POST", line:sub(1, tab - 1), { Authorization = args[2] }, line:sub(tab + 1)))
  end
  proof, least_bytes, key_prefix = args[3], tonumber(args[4]), args[5]
  turn = tonumber(args[6]) % #requests
end

function request()
  turn, sent = turn % #requests + 1, sent + 1
  if key_prefix == "" then
    return requests[turn]
  end
  return (requests[turn]:gsub("\r\n", "\r\nIdempotency-Key: " .. key_prefix .. sent .. "\r\n", 1))
end

function response(status, headers, body)
  local failures = headers["ADS-Failures"] or "0"
  if status ~= 200 or failures ~= "0" or #body < least_bytes or not body:find(proof, 1, true) then
    bad, example = bad + 1, status .. " " .. body:sub(1, 300)
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failed = failed + thread:get("bad")
    io.stderr:write(thread:get("example"))
  end
  print(string.format('{"count": %d, "rate": %f, "failed": %d, "median_ms": %f, "p99_ms": %f}',
    summary.requests, summary.requests / summary.duration * 1e6, failed,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
