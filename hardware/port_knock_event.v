// The event of the port-knocking program, from the first bytes of a frame, for `scr_sequencer`.
//
// It reads TCP in IPv4 and IPv6 behind up to two VLAN tags. Unlike the program's own parser it does
// not walk IPv6 extension headers, so such packets have no event and the firewall drops them.
`default_nettype none

module port_knock_event (
    input  wire [8*88-1:0] head,       // The frame's first byte is in the top bits
    input  wire [    15:0] length,     // Of the whole frame
    output wire            has_event,
    output wire [8*19-1:0] payload     // The source, whether there is a port, and the port
);
  localparam [7:0] TCP = 6;
  localparam [95:0] MAPPED_IPV4 = 96'hffff;

  function automatic is_tag(input [15:0] ether_type);
    is_tag = ether_type == 16'h8100 || ether_type == 16'h88a8 || ether_type == 16'h9100;
  endfunction

  // Offsets count bytes from the start of the frame.
  wire [31:0] network = !is_tag(head[8*(88-12)-1-:16]) ? 14 : !is_tag(head[8*(88-16)-1-:16]) ? 18 : 22;
  wire [15:0] ether_type = head[8*(88-network+2)-1-:16];
  wire [3:0] version = head[8*(88-network)-1-:4];
  wire [3:0] header_words = head[8*(88-network)-5-:4];
  wire [127:0] ipv6_source = head[8*(88-network-8)-1-:128];
  wire is_mapped = ipv6_source[127:32] == MAPPED_IPV4 || head[8*(88-network-24)-1-:96] == MAPPED_IPV4;
  wire is_ipv4 = ether_type == 16'h0800 && version == 4 && header_words >= 5;
  wire is_ipv6 = ether_type == 16'h86dd && version == 6 && !is_mapped;

  wire [7:0] protocol = head[8*(88-network-(is_ipv4 ? 9 : 6))-1-:8];
  wire [15:0] stated = head[8*(88-network-(is_ipv4 ? 2 : 4))-1-:16];
  wire [31:0] transport = network + (is_ipv4 ? {26'd0, header_words, 2'd0} : 40);
  wire [31:0] frame_end = {16'd0, length};
  // A stated length of zero means the rest of the frame.
  wire [31:0] packet_end = stated == 0 ? frame_end : (is_ipv4 ? network : transport) + {16'd0, stated};
  // Only the first fragment has ports.
  wire has_port = !is_ipv4 || head[8*(88-network-6)-4-:13] == 0;
  wire [31:0] headers_end = has_port ? transport + 4 : transport;

  assign has_event = (is_ipv4 || is_ipv6) && protocol == TCP
      && headers_end <= packet_end && headers_end <= frame_end;
  assign payload = {
    is_ipv4 ? {MAPPED_IPV4, head[8*(88-network-12)-1-:32]} : ipv6_source,
    has_port ? {8'd1, head[8*(88-transport-2)-1-:16]} : 24'd0
  };
endmodule
