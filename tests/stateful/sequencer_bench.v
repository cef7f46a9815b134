// Drives the sequencer from the file `steps`, with random pauses on both sides, and prints each frame
// that leaves as a line of hexadecimal. A step is its kind (1 for any frame), its time, a count and
// so many bytes: those of the frame, or of the control event.
`default_nettype none

module sequencer_bench #(
    parameter integer CORES = 2,
    parameter integer RECORDS = 2,
    parameter integer PAYLOAD_BYTES = 19,
    parameter [31:0] FIRST_SEQUENCE = 0
);
  reg clock = 0, reset = 1, step_valid = 0, in_valid = 0, out_ready = 0;
  reg [1:0] kind;
  reg [63:0] step_time;
  reg [15:0] length;
  reg [8*88-1:0] head;
  reg [7:0] frame[0:2047], in_data;
  wire step_ready, in_ready, out_valid, out_last, has_event;
  wire [7:0] out_data;
  wire [8*19-1:0] knock;
  wire is_frame = kind == 1;
  wire [8*PAYLOAD_BYTES-1:0] payload =
      is_frame ? {knock, {8 * (PAYLOAD_BYTES - 19) {1'b0}}} : head[8*88-1-:8*PAYLOAD_BYTES];

  port_knock_event parser (.head, .length, .has_event, .payload(knock));
  scr_sequencer #(CORES, RECORDS, PAYLOAD_BYTES, FIRST_SEQUENCE) sequencer (
      .clock, .reset, .step_valid, .step_ready, .step_time,
      .step_kind(is_frame ? {1'b0, has_event} : kind),
      .step_payload(payload),
      .step_length(is_frame ? length : 16'd0),
      .in_valid, .in_ready, .in_data, .out_valid, .out_ready, .out_data, .out_last
  );

  initial forever #1 clock = !clock;

  always @(posedge clock) begin
    out_ready <= $urandom % 8 != 0;
    if (out_valid && out_ready) $write("%h", out_data);
    if (out_valid && out_ready && out_last) $write("\n");
  end

  // Inputs change on the falling edge. A ready that is high then stays so up to the rising one.
  integer steps, index;
  initial begin
    steps = $fopen("steps", "r");
    if (steps == 0) $fatal(1, "there is no file of steps");
    repeat (2) @(negedge clock);
    reset = 0;
    while ($fscanf(steps, "%d %d %d", kind, step_time, length) == 3) begin
      for (index = 0; index < length; index = index + 1) begin
        if ($fscanf(steps, "%h", frame[index]) != 1) $fatal(1, "a step is cut short");
      end
      for (index = 0; index < 88; index = index + 1) begin
        head[8*(87-index)+:8] = index < length ? frame[index] : 0;
      end
      step_valid = 1;
      @(negedge clock) step_valid = 0;
      index = 0;
      while (!step_ready) begin
        in_valid = kind == 1 && index < length && $urandom % 8 != 0;
        in_data = frame[index];
        if (in_valid && in_ready) index = index + 1;
        @(negedge clock);
      end
    end
    $finish(0);
  end
endmodule
