---@meta
--- What the server gives to Lua, as far as the store uses it.

redis = {}

---@param command string
---@param ... string|number
---@return any
function redis.call(command, ...) end

---@param message string
---@return {err: string}
function redis.error_reply(message) end

---@param command string
---@param ... string
---@return boolean
function redis.acl_check_cmd(command, ...) end

---@param text string
---@return string
function redis.sha1hex(text) end

cmsgpack = {}

---@return string
function cmsgpack.pack(...) end

---@param packed string
---@return any ...
function cmsgpack.unpack(packed) end

---@param packed string
---@param offset? integer
---@return integer next_offset
---@return any value
function cmsgpack.unpack_one(packed, offset) end

---@param packed string
---@param count integer
---@param offset? integer
---@return integer next_offset
---@return any ...
function cmsgpack.unpack_limit(packed, count, offset) end

struct = {}

---@param format string
---@return string
function struct.pack(format, ...) end

---@param format string
---@param packed string
---@param position? integer
---@return any ...
function struct.unpack(format, packed, position) end
