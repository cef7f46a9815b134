# shellcheck shell=bash
# The forwarder joins eth82599 (ixgbe, $NIC0) and ethx710 (i40e, $NIC1), so that each run receives
# and transmits on both drivers. The wire of port n leads to the namespace `wiren`, at 10.0.0.1n.

readonly VIRTIO=0000:00:08.0

# On the host

connect_hosts() {
    for port in 0 1; do
        ip netns add "wire$port"
        ip netns exec "wire$port" sh -c 'echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6'
        ip link set "tap$port" netns "wire$port"
        ip -n "wire$port" link set "tap$port" address "02:00:00:00:01:0$port" txqueuelen 10000 up
        ip -n "wire$port" address add "10.0.0.1$port/24" dev "tap$port"
        # Without address resolution a wire is silent until it is used.
        ip -n "wire$port" neighbour add "10.0.0.1$((1 - port))" \
            lladdr "02:00:00:00:01:0$((1 - port))" dev "tap$port"
    done
    ip netns exec wire1 nc -ll -p 7 -e cat </dev/null >/dev/null 2>&1 &
    wait_for_server 7 ip netns exec wire1
    head -c 64M /dev/urandom >/run/data
}

# traffic MTU BYTES: small pings and full frames, and then TCP that is echoed and compared.
traffic() {
    for port in 0 1; do ip -n "wire$port" link set "tap$port" mtu "$1"; done
    eventually 30 ip netns exec wire0 ping -q -c 1 -W 2 10.0.0.11
    ip netns exec wire0 ping -q -A -c 10 -M 'do' -s $(($1 - 28)) -W 10 10.0.0.11 | grep ' 0% packet loss'
    # shellcheck disable=SC2016
    ip netns exec wire0 timeout 240 bash -c 'exec 3<>/dev/tcp/10.0.0.11/7
        head -c "$0" /run/data >&3 & head -c "$0" <&3 | cmp - <(head -c "$0" /run/data)' "$2"
    eventually 60 connections_are_closed
}

connections_are_closed() {
    local open=(-Ht state connected exclude time-wait)
    [[ -z $(ss -N wire0 "${open[@]}")$(ss -N wire1 "${open[@]}") ]]
}

# A burst from each host, on many flows, which nobody answers.
flood() {
    for port in 0 1; do
        # shellcheck disable=SC2016
        ip netns exec "wire$port" bash -c 'ip neighbour replace 10.0.0.99 lladdr 02:00:00:00:00:99 dev "$0"
            for _ in {1..1000}; do echo >/dev/udp/10.0.0.99/9; done' "tap$port"
    done
    eventually 30 taps_are_empty
}

# A TAP interface counts a frame when the model reads it, and its queue discipline when it is sent.
taps_are_empty() {
    for port in 0 1; do
        [[ $(ip -n "wire$port" -j -s link show "tap$port" | jq '.[0].stats64.tx | .packets + .dropped') == \
            "$(tc -n "wire$port" -j -s qdisc show dev "tap$port" | jq '.[0].packets')" ]] || return
    done
}

# For each wire, the frames that went to the NIC and came from it. The host drops only what the
# X710's firmware sends of its own.
wire_counts() {
    for port in 0 1; do
        ip -n "wire$port" -j -s link show "tap$port"
    done | jq -cs 'map(.[0].stats64 | [.tx.packets, .rx.packets - .rx.dropped])'
}

# In the guest

# start_forwarder ARGUMENT...: until stop_forwarder or the end of the check.
start_forwarder() {
    : >/tmp/forwarder.log
    forwarder "$@" --json >/tmp/report.json 2>>/tmp/forwarder.log &
    forwarder=$!
    trap 'kill -9 "$forwarder" 2>/dev/null && wait "$forwarder"; cat /tmp/forwarder.log' EXIT
    eventually 60 grep -q '^running\|^error' /tmp/forwarder.log
    grep -q '^running' /tmp/forwarder.log
}

stop_forwarder() {
    kill -TERM "$forwarder"
    wait "$forwarder"
    trap - EXIT
    cat /tmp/forwarder.log /tmp/report.json
}

# reported FILTER [OPTION...]: the report satisfies this jq filter.
reported() {
    jq -e "${@:2}" "$1" /tmp/report.json
}

has_carriers() {
    [[ $(cat /sys/class/net/eth{82599,x710}/carrier) == $'1\n1' ]]
}

# set_up DOMAIN: gives both NICs an IOMMU domain of this type, which needs them without a driver.
set_up() {
    local nic name address
    modprobe -r ixgbe i40e
    for address in "$NIC0" "$NIC1"; do
        echo "$1" >"/sys/bus/pci/devices/$address/iommu_group/type"
        equal "$(<"/sys/bus/pci/devices/$address/iommu_group/type")" "$1"
    done
    modprobe -a ixgbe i40e
    for nic in "eth82599 $NIC0" "ethx710 $NIC1"; do
        read -r name address <<<"$nic"
        ip link set "$(interface_of "$address")" name "$name"
        # Small rings make for a small pool, and so for short laps.
        ethtool -G "$name" rx 64
        ip link set "$name" up
    done
}

# start_between_the_nics OPTION...
start_between_the_nics() {
    start_forwarder af_xdp:eth82599 af_xdp:ethx710 --ring-size 64 --burst 8 "$@"
    eventually 60 has_carriers
    counts_before=$(host wire_counts)
}

# shellcheck disable=SC2016
stop_and_compare_counts() {
    stop_forwarder
    reported '[.ports[] | .rx_packets, .tx_packets]
        == ([$after, $before] | map(flatten) | transpose | map(.[0] - .[1]))' \
        --argjson before "$counts_before" --argjson after "$(host wire_counts | tee /dev/stderr)"
}

both_are_zero_copy() {
    reported 'all(.ports[]; .mode | contains("zero-copy, queues bound: 2"))'
}

# carries_laps POLL
carries_laps() {
    start_between_the_nics --poll "$1"
    host traffic 1500 "$LAP_BYTES"
    stop_and_compare_counts
    both_are_zero_copy
    reported '.tx_packets >= 20 * .buffers'
}

counts_what_the_nics_drop() {
    start_between_the_nics --poll interrupt
    kill -STOP "$forwarder"
    host flood
    kill -CONT "$forwarder"
    host traffic 1500 100K
    stop_and_compare_counts
    both_are_zero_copy
    reported 'all(.ports[]; .dropped.rx_missed > 500)'
}

binds_added_queues() {
    for name in eth82599 ethx710; do ethtool -L "$name" combined 1; done
    start_between_the_nics --poll interrupt
    for name in eth82599 ethx710; do ethtool -L "$name" combined 2; done
    eventually 60 has_carriers
    host traffic 1500 100K
    stop_forwarder
    both_are_zero_copy
}

# i40e has zero-copy in several buffers. ixgbe refuses XDP at this MTU, so the stack runs it.
carries_jumbo_frames() {
    for name in eth82599 ethx710; do ip link set "$name" mtu 9000; done
    start_between_the_nics --poll interrupt --mtu 9000
    host traffic 9000 4M
    stop_forwarder
    reported '.ports[1].mode | contains("zero-copy, multi-buffer")'
}

# With two processors the driver uses two queues, and two more while it has an XDP program.
binds_the_queues_that_attaching_adds() {
    local name
    modprobe virtio_net
    name=$(ls "/sys/bus/pci/devices/$VIRTIO"/virtio*/net)
    ip link set "$name" up
    ethtool -l "$name" | tail -n 1 | grep -w 2
    start_forwarder "af_xdp:$name" --poll interrupt
    stop_forwarder
    reported '.ports[0].mode | endswith("queues bound: 4")'
}

# Makes the hosts `left` (10.1.0.1) and `right` (10.1.0.2), behind interfaces of those names.
add_hosts() {
    local number=1
    mkdir -p /run/netns
    for name in left right; do
        ip netns add "$name"
        ip link add "$name" up type veth peer name eth0 netns "$name"
        ip -n "$name" address add "10.1.0.$((number++))/24" dev eth0
        ip -n "$name" link set eth0 up
    done
    ip netns exec right busybox nc -ll -p 7 -e cat </dev/null >/dev/null 2>&1 &
    wait_for_server 7 ip netns exec right
    head -c 1M /dev/urandom >/tmp/data
}

# echoes ADDRESS: from `left`.
echoes() {
    eventually 30 ip netns exec left ping -q -c 1 -W 1 "$1"
    # shellcheck disable=SC2016
    ip netns exec left timeout 60 bash -c \
        'exec 3<>"/dev/tcp/$0/7"; cat /tmp/data >&3 & head -c 1M <&3 | cmp - /tmp/data' "$1"
}

# carries_tunnel TYPE
carries_tunnel() {
    local number=1
    for name in left right; do
        ip -n "$name" link add tunnel up mtu 1450 type "$1" id 7 remote "10.1.0.$((3 - number))" dstport 6081
        ip -n "$name" address add "10.2.0.$((number++))/24" dev tunnel
    done
    start_forwarder af_packet:left af_packet:right --poll interrupt
    echoes 10.2.0.2
    stop_forwarder
    reported '.dropped == {} and .ports[0].rx_bytes / .ports[0].rx_packets > 1514'
}

works_on_a_bond() {
    ip link add bond up type bond mode active-backup
    ip link set left down
    ip link set left master bond
    start_forwarder af_xdp:bond af_packet:right --poll interrupt
    ip netns exec left ethtool -K eth0 tx off
    ip netns exec right ethtool -K eth0 tx off
    echoes 10.1.0.2
    stop_forwarder
}

# The frames wait for the forwarder, so that the kernel drops them from the middle of its ring.
counts_what_the_kernel_will_not_send() {
    start_forwarder af_packet:left,udp=9 af_xdp:right,udp=9 --poll interrupt
    ip -n right link set eth0 mtu 1000
    ip -n left neighbour replace 10.1.0.99 lladdr 02:00:00:00:00:99 dev eth0
    kill -STOP "$forwarder"
    # shellcheck disable=SC2016
    ip netns exec left perl -MSocket -e 'socket(my $s, AF_INET, SOCK_DGRAM, 0);
        send($s, "x" x $_, 0, pack_sockaddr_in(9, inet_aton("10.1.0.99"))) for (1400, 58) x 20'
    kill -CONT "$forwarder"
    stop_forwarder
    ip -n right link set eth0 mtu 1500
    reported '.dropped == {tx_kernel: 20} and .tx_packets == 20 and .ports[1].tx_bytes == 2000'
}

survives_a_segmented_datagram() {
    start_forwarder af_packet:left af_packet:right --poll interrupt
    echoes 10.1.0.2
    # 103 is UDP_SEGMENT.
    # shellcheck disable=SC2016
    ip netns exec left perl -MSocket -e 'socket(my $s, AF_INET, SOCK_DGRAM, 0);
        setsockopt($s, 17, 103, 1000) && send($s, "x" x 5000, 0, pack_sockaddr_in(9, inet_aton("10.1.0.2"))) or die $!'
    echoes 10.1.0.2
    stop_forwarder
    reported '.dropped != {}'
}

new_kernel() {
    check "the IOMMU does not translate" set_up identity
    check "twenty laps by polling" carries_laps busy
    check "twenty laps by interrupt" carries_laps interrupt
    echo 32 >/proc/sys/vm/nr_hugepages
    check "the IOMMU translates, and the pool is on hugepages" set_up DMA
    check "twenty laps by polling" carries_laps busy
    check "twenty laps by interrupt" carries_laps interrupt
    check "frames that the NICs drop are counted" counts_what_the_nics_drop
    check "queues are added" binds_added_queues
    check "jumbo frames" carries_jumbo_frames
    check "virtio_net gains queues" binds_the_queues_that_attaching_adds
    add_hosts
    check "AF_PACKET carries TCP in GENEVE" carries_tunnel geneve
    check "AF_XDP on a bond" works_on_a_bond
}

old_kernel() {
    check "the IOMMU translates" set_up DMA
    check "frames that the NICs drop are counted" counts_what_the_nics_drop
    add_hosts
    check "AF_XDP counts what the kernel will not send" counts_what_the_kernel_will_not_send
    check "AF_PACKET carries TCP in VXLAN without the kernel's UDP segmentation" carries_tunnel vxlan
    check "AF_PACKET survives a UDP_SEGMENT datagram" survives_a_segmented_datagram
}

# Enough for twenty laps without the acknowledgements, whose number varies.
readonly LAP_BYTES=20M
host connect_hosts
"$PART"
