--- Builds MessagePack from parts that are packed already, which `cmsgpack` cannot do.
local packing = { NIL = "\192" }

local FIXED_ARRAY, ARRAY, MAP, BINARY = 0x90, 0xdd, 0xdf, 0xc6
local REMEMBERED_BYTES = 50 * 1000 -- more would lengthen each pass of the collector

--- The byte that begins an array of up to 15 values.
---@param length integer
function packing.array_head(length) return string.char(FIXED_ARRAY + length) end

---@param items string[] Each is packed.
function packing.array(items) return struct.pack(">BI4", ARRAY, #items) .. table.concat(items) end

---@param values table<string, any> To be packed.
---@param packed_values table<string, string|false> False leaves the field out.
function packing.map(values, packed_values)
  local fields = {}
  for name, value in pairs(values) do
    fields[#fields + 1] = cmsgpack.pack(name, value)
  end
  for name, packed in pairs(packed_values) do
    if packed then fields[#fields + 1] = cmsgpack.pack(name) .. packed end
  end
  return struct.pack(">BI4", MAP, #fields) .. table.concat(fields)
end

--- `cmsgpack` would pack these bytes as text.
---@param bytes string
function packing.binary(bytes) return struct.pack(">BI4", BINARY, #bytes) .. bytes end

--- Makes `parse` remember its results from call to call. Nobody may change them.
---@generic T
---@param parse fun(packed: string): T
---@return fun(packed: string): T
function packing.remembering(parse)
  local parsed, bytes = {}, 0
  return function(packed)
    if not parsed[packed] then
      if bytes > REMEMBERED_BYTES then
        parsed, bytes = {}, 0
      end
      parsed[packed], bytes = parse(packed), bytes + #packed
    end
    return parsed[packed]
  end
end

return packing
