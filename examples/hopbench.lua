-- Shows the signature of hopbench's test frames in Wireshark. docs/frames.md describes it.
--
-- Copy this file to ~/.local/lib/wireshark/plugins, or give tshark -X lua_script:hopbench.lua.

local hopbench = Proto("hopbench", "hopbench test frame")
local stream = ProtoField.uint16("hopbench.stream", "Stream")
local number = ProtoField.uint32("hopbench.number", "Number")
local time = ProtoField.uint32("hopbench.time", "Time sent (ns, modulo 2^32)")
hopbench.fields = { stream, number, time }

local tcp_sequence = Field.new("tcp.seq_raw")
local tcp_window = Field.new("tcp.window_size_value")
local tcp_urgent = Field.new("tcp.urgent_pointer")

local function word_sum(bytes, length)
    local sum = 0
    for at = 0, length - 2, 2 do
        sum = sum + bytes(at, 2):uint()
    end
    return sum
end

local function show(bytes, packet, tree, values)
    local own = tree:add(hopbench, bytes)
    for nth, field in ipairs({ stream, number, time }) do
        own:add(field, bytes, values[nth])
    end
    packet.cols.protocol = "hopbench"
    packet.cols.info = string.format("stream %d, frame %d", values[1], values[2])
    return true
end

hopbench:register_heuristic("udp", function(payload, packet, tree)
    if payload:len() < 14 or payload(0, 2):uint() ~= 0x68b1 or word_sum(payload, 14) % 0xffff ~= 0 then
        return false
    end
    return show(payload(0, 14), packet, tree, { payload(2, 2):uint(), payload(4, 4):uint(), payload(8, 4):uint() })
end)

-- TCP's dissector hands on no payload that it takes for a retransmission, so this looks at each frame afterwards.
function hopbench.dissector(_, packet, tree)
    local sequence, window, urgent = tcp_sequence(), tcp_window(), tcp_urgent()
    if not (sequence and window and urgent) or sequence.source:len() < sequence.offset + 22 then
        return
    end
    local header = sequence.source:range(sequence.offset - 4, 26)
    local first, second = header(4, 4):uint(), header(8, 4):uint()
    local sum = word_sum(header(4, 8), 8) + window.value + word_sum(header(18, 8), 8)
    if header(4, 2):uint() == 0x68b2 and sum % 0xffff == 0 then
        local sent = first % 0x1000 * 0x100000 + second % 0x1000 * 0x100 + window.value % 0x100
        show(header(20, 6), packet, tree, { urgent.value, header(20, 4):uint(), sent })
    end
end

register_postdissector(hopbench)
