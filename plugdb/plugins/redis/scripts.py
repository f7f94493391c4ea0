"""The Lua scripts. Those for a space take its five keys, and every other key is named where it is used.

`PARTS` names the five. `heads` and `values` are hashes that hold each record's header and value. `order` is a sorted
set of the records' keys with equal scores, and `log` is a stream. `marks` is a hash of metadata: the log's head, how
far the log is trimmed, and in `written` where the space's last write lies in the primary's replication stream.
"""

PARTS = ("heads", "values", "order", "log", "marks")

# The first line of each script has Redis refuse it up front, not halfway, when memory is full.
READING = "#!lua flags=no-writes\n"
WRITING = "#!lua\n"
FREEING = "#!lua flags=allow-oom\n"

# The last argument is the replication id of the primary that ADS has inspected. A restart or a promotion changes it.
ON_PRIMARY = """
local info, replid = redis.call('INFO', 'replication'), table.remove(ARGV)
if not (string.find(info, 'role:master', 1, true) and string.find(info, 'master_replid:' .. replid, 1, true)) then
  return redis.error_reply('CHANGED the server has restarted or changed its role')
end
local replication = not string.find(info, 'connected_slaves:0', 1, true) and info
"""
# The two arguments before that say how many replicas must have reached which offset for a write to be tried.
# A replica acknowledges only whole scripts, so any offset inside this one stands for it. The 40 bytes step
# over a SELECT, which Redis may send first.
WITH_REPLICAS = """
local offset, wanted = tonumber(table.remove(ARGV)), tonumber(table.remove(ARGV))
for reached in string.gmatch(replication or '', 'state=online,offset=(%d+)') do
  if tonumber(reached) >= offset then wanted = wanted - 1 end
end
if wanted > 0 then return redis.error_reply('ALONE too few replicas') end
local written = replication and string.format('%s:%d', replid, string.match(info, 'master_repl_offset:(%d+)') + 40)
"""

# A list travels as two arguments, its lengths and its joined bytes, because the driver is slow per argument.
HELPERS = """
local headers, values, order, log, meta = unpack(KEYS)
local ABSENT = string.rep('\\0', 20)
local function list(at)
  local items, joined, from = cmsgpack.unpack(ARGV[at]), ARGV[at + 1], 1
  for i = 1, #items do
    local size = items[i]
    items[i] = string.sub(joined, from, from + size - 1)
    from = from + size
  end
  return items
end
local function call(command, key, items)
  local all = {}
  for from = 1, #items, 4000 do  -- Lua's unpack fails near 8,000 values.
    local some = redis.call(command, key, unpack(items, from, math.min(from + 3999, #items)))
    if type(some) == 'table' then for i = 1, #some do all[from + i - 1] = some[i] end end
  end
  return all
end
"""
FETCH = """
local found, budget, wanted = call('HMGET', headers, keys), tonumber(ARGV[1]), {}
local count = #keys
for i = 1, #keys do
  if not found[i] then found[i] = ABSENT elseif budget > 0 then
    wanted[#wanted + 1] = keys[i]
    budget = budget - struct.unpack('>I4', found[i], 17)
    if budget <= 0 then count = i break end
  end
end
local records = {table.concat(found, '', 1, count), call('HMGET', values, wanted)}
"""
CHECK = """
local found = call('HMGET', headers, list(1))
for i = 1, #found do
  if string.sub(found[i] or ABSENT, 1, 8) ~= string.sub(ARGV[3], i * 8 - 7, i * 8) then return 0 end
end
"""
APPLY = """
local keys, packed, new_headers, new_values, scored = list(4), list(6), {}, {}, {}
for i = 1, #keys do
  new_headers[2 * i - 1], new_headers[2 * i] = keys[i], string.sub(ARGV[8], i * 20 - 19, i * 20)
  new_values[2 * i - 1], new_values[2 * i] = keys[i], packed[i]
end
for i, key in ipairs(list(9)) do scored[2 * i - 1], scored[2 * i] = '0', key end
call('HSET', headers, new_headers) call('HSET', values, new_values) call('ZADD', order, scored)
local deleted = list(11)
call('HDEL', headers, deleted) call('HDEL', values, deleted) call('ZREM', order, deleted)
if ARGV[13] then
  redis.call('XADD', log, string.format('%d-0', redis.call('HINCRBY', meta, 'head', 1)), 'entry', ARGV[13])
end
if written then redis.call('HSET', meta, 'written', written) end
return 1
"""


def _reading(body: str) -> bytes:
    """Build a script that returns the body's result, the space's `written`, and INFO's text if there is a replica."""
    reply = "return {body(), redis.call('HGET', meta, 'written'), replication}"
    return f"{READING}{ON_PRIMARY}{HELPERS} local function body() {body} end {reply}".encode()


def _writing(first_line: str, body: str) -> bytes:
    """Build a script with the same three results as `_reading`. The first is 0 if nothing was written."""
    reply = "return {body(), written, replication}"
    return f"{first_line}{ON_PRIMARY}{WITH_REPLICAS}{HELPERS} local function body() {body} end {reply}".encode()


READ = _reading(f"local keys = list(2) {FETCH} return records")
SCAN = _reading(f"local keys = redis.call('ZRANGE', order, unpack(ARGV, 2)) {FETCH} return {{keys, records}}")
VERIFY = _reading(f"{CHECK} return 1")
COMMIT, VITAL_COMMIT = _writing(WRITING, CHECK + APPLY), _writing(FREEING, CHECK + APPLY)
READ_LOG = _reading("""
local entries, after, budget = {}, ARGV[1], tonumber(ARGV[3])
while #entries < tonumber(ARGV[2]) and budget > 0 do
  local next = redis.call('XRANGE', log, '(' .. after, '+', 'COUNT', 1)[1]
  if not next then break end
  after, budget = next[1], budget - #next[2][2]
  entries[#entries + 1] = {after, next[2][2]}
end
return {entries, redis.call('HGET', meta, 'head') or 0, redis.call('HGET', meta, 'trimmed') or 0}
""")
TRIM = f"""{FREEING}{ON_PRIMARY}{HELPERS}
if redis.call('EXISTS', meta) == 1 and tonumber(ARGV[1]) > tonumber(redis.call('HGET', meta, 'trimmed') or 0) then
  redis.call('HSET', meta, 'trimmed', ARGV[1])
  redis.call('XTRIM', log, 'MINID', ARGV[1] .. '-1')
end
""".encode()
# A drop always writes, so that WAIT also covers an earlier drop that the replicas did not confirm.
DROP = _writing(FREEING, "redis.call('HSET', meta, 'head', 0) return redis.call('UNLINK', unpack(KEYS))")

REPLICATION = f"{READING}{ON_PRIMARY} return replication"

# WAIT covers only its own connection's writes, so a reader writes to a scratch key first. That needs no fsync.
BARRIER = f"{FREEING}{ON_PRIMARY} redis.set_repl(redis.REPL_REPLICA) redis.call('SET', KEYS[1], '')"

SET_LAYOUT = f"{FREEING} return redis.call('SET', KEYS[1], ARGV[1], 'NX')"

# This writes the fields from the third argument on, unless another node or the operator has changed the hash meanwhile.
SAVE_TERM = f"""{FREEING}
local stored = redis.call('HMGET', KEYS[1], 'name', 'replicas')
if (stored[1] or '') ~= ARGV[1] or (stored[2] or '') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], unpack(ARGV, 3))
return 1
"""

# Redis does not undo a script that fails halfway, so a command that the user lacks must be found beforehand.
# The argument is a key like those that ADS uses.
FORBIDDEN = f"""{READING}
local forbidden = {{}}
local function try(command, ...)
  if not redis.acl_check_cmd(command, ARGV[1], ...) then forbidden[#forbidden + 1] = command end
end
try('get') try('hgetall') try('exists') try('unlink')
for _, command in ipairs({{'set', 'hget', 'hmget', 'hdel', 'zrem'}}) do try(command, 0) end
for _, command in ipairs({{'hset', 'hincrby', 'zadd', 'zrange', 'xrange', 'xtrim'}}) do try(command, 0, 0) end
try('xadd', 0, 0, 0) try('wait', 0) try('evalsha', 0)
return forbidden
"""
