// SCR's sequencer in hardware. It numbers each frame and puts the recent history before it, in
// version 1 of the wire format that `ixy_scr::spray` documents.
//
// Each of the three interfaces moves one item on a clock edge at which its valid and ready are both
// high. A step is a frame, a tick or a control event. The frame's own bytes follow on `in`.
`default_nettype none

module scr_sequencer #(
    parameter integer CORES = 2,           // 1 to 128
    parameter integer RECORDS = CORES,     // CORES to 255
    parameter integer PAYLOAD_BYTES = 19,  // The larger of the program's event and control event
    parameter [31:0] FIRST_SEQUENCE = 0
) (
    input wire clock,
    input wire reset,

    input  wire                       step_valid,
    output wire                       step_ready,
    input  wire [                1:0] step_kind,     // 0 no event, 1 event, 2 tick, 3 control event
    input  wire [               63:0] step_time,     // Nanoseconds
    input  wire [8*PAYLOAD_BYTES-1:0] step_payload,  // First byte in the top bits, then zeros
    input  wire [               15:0] step_length,   // The frame's; 0 if the step has no frame

    input  wire       in_valid,
    output wire       in_ready,
    input  wire [7:0] in_data,

    output wire       out_valid,
    input  wire       out_ready,
    output wire [7:0] out_data,
    output wire       out_last
);
  localparam integer RECORD_BYTES = 9 + PAYLOAD_BYTES;
  localparam integer RING_BYTES = RECORDS * RECORD_BYTES;
  localparam integer PREFIX_BYTES = 46 + RING_BYTES;
  // The history's checksum covers 12 bytes of header and the ring, padded to whole words.
  localparam integer SUMMED_WORDS = (12 + RING_BYTES + 1) / 2;
  localparam [1:0] IDLE = 0, SUM = 1, SEND = 2;

  reg [1:0] state;
  reg [8*RING_BYTES-1:0] ring;
  reg [7:0] oldest, core;
  reg [31:0] number;
  reg [15:0] ip_checksum, history_checksum;
  // The length of the whole output, and how much of it has left.
  reg [31:0] length, sent;

  wire [7:0] reversed = {core[0], core[1], core[2], core[3], core[4], core[5], core[6], core[7]};
  // A frame that is too long for IPv4 gets the length zero, for which replicas refuse it.
  wire [15:0] ip_length = length - 14 > 65535 ? 16'd0 : length[15:0] - 16'd14;
  wire [111:0] ethernet = {40'h02_53_43_52_00, core, 48'h02_53_43_52_01_00, 16'h0800};
  wire [79:0] ip_front = {16'h4500, ip_length, 32'd0, 8'd64, 8'd253};
  wire [63:0] addresses = {8'd10, 8'd83, 8'd67, reversed, 8'd10, 8'd83, 8'd68, 8'd1};
  wire [47:0] history_front = {8'd1, RECORDS[7:0], oldest, 8'd0, RECORD_BYTES[15:0]};
  wire [8*PREFIX_BYTES-1:0] prefix = {
    ethernet, ip_front, ip_checksum, addresses, history_front, history_checksum, number, ring
  };

  // The Internet checksum of RFC 1071. Words of zeros before the data change nothing.
  function automatic [15:0] checksum(input [16*SUMMED_WORDS-1:0] words);
    reg [31:0] sum;
    integer word;
    begin
      sum = 0;
      for (word = 0; word < SUMMED_WORDS; word = word + 1) sum = sum + {16'd0, words[16*word+:16]};
      sum = {16'd0, sum[31:16]} + {16'd0, sum[15:0]};
      checksum = ~(sum[31:16] + sum[15:0]);
    end
  endfunction

  wire in_prefix = sent < PREFIX_BYTES;
  assign step_ready = state == IDLE;
  assign in_ready = state == SEND && !in_prefix && out_ready;
  assign out_valid = state == SEND && (in_prefix || in_valid);
  assign out_data = in_prefix ? prefix[8*(PREFIX_BYTES-1-sent)+:8] : in_data;
  assign out_last = sent == length - 1;

  always @(posedge clock) begin
    if (reset) begin
      {state, ring, oldest, core} <= 0;
      number <= FIRST_SEQUENCE;
    end else if (step_valid && step_ready) begin
      // Only events and control events, the odd kinds, have a payload.
      ring[8*RECORD_BYTES*(RECORDS-1-{24'd0, oldest})+:8*RECORD_BYTES] <= {
        step_time, 6'd0, step_kind, step_payload & {8 * PAYLOAD_BYTES{step_kind[0]}}
      };
      oldest <= oldest + 1 == RECORDS[7:0] ? 0 : oldest + 1;
      length <= PREFIX_BYTES + {16'd0, step_length};
      sent <= 0;
      state <= SUM;
    end else if (state == SUM) begin
      ip_checksum <= checksum({{16 * SUMMED_WORDS - 144{1'b0}}, ip_front, addresses});
      history_checksum <= checksum({history_front, 16'd0, number, ring, {8 * (RING_BYTES % 2) {1'b0}}});
      state <= SEND;
    end else if (out_valid && out_ready) begin
      sent <= sent + 1;
      if (out_last) begin
        core <= core + 1 == CORES[7:0] ? 0 : core + 1;
        number <= number + 1;
        state <= IDLE;
      end
    end
  end
endmodule
