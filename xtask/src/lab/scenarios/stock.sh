# shellcheck shell=bash
# Linux's driver, $DRIVER, works on the software NIC. The far end of the wire is Linux too, so
# neither side of any check is our code, but for the model between them.

LINK=eth0
MAC=02:00:00:00:00:00
NEAR=10.9.0.2
FAR=10.9.0.1
FAR_V6=fd00:9::1

# counts PATTERN...: for each pattern, the sum of the figures of `ethtool -S` that it matches.
counts() {
    ethtool -S "$LINK" | awk -v patterns="$*" '
        BEGIN { last = split(patterns, pattern) }
        { for (i = 1; i <= last; i++) if ($1 ~ "^" pattern[i] ":$") sum[i] += $2 }
        END { for (i = 1; i <= last; i++) printf "%s%s", (i in sum) ? sum[i] : "none", i < last ? " " : "\n" }'
}

# queue_counts rx|tx: the frames of the first two queues.
queue_counts() {
    counts "$1(_queue_0_|-0.)packets" "$1(_queue_1_|-1.)packets"
}

has_carrier() {
    [[ $(<"/sys/class/net/$LINK/carrier") == "$1" ]]
}

probes() {
    modprobe "$DRIVER"
    equal "$(interface_of "$NIC0")" "$LINK"
    equal "$(<"/sys/class/net/$LINK/address")" "$MAC"
}

links() {
    ip address add "$NEAR/24" dev "$LINK"
    ip link set "$LINK" up
    eventually 60 has_carrier 1
    eventually 30 grep -x 10000 "/sys/class/net/$LINK/speed"
}

# pings ADDRESS [OPTION...]
pings() {
    eventually 30 ping -q -c 1 -W 2 "$@"
    ping -q -c 5 -i 0.02 -W 10 "$@" | grep ' 0% packet loss'
}

echo_server() {
    busybox nc -ll -p 7007 -e cat </dev/null >/dev/null 2>&1 &
    wait_for_server 7007
}

# echoes ADDRESS: random bytes go out and come back over TCP. The far end verifies the checksums
# that the NIC inserts, since a TAP interface vouches for none.
echoes() {
    local size=1000000
    head -c "$size" /dev/urandom >/tmp/sent
    exec 7<>"/dev/tcp/$1/7007"
    cat /tmp/sent >&7 &
    timeout 120 head -c "$size" <&7 >/tmp/echoed
    exec 7>&-
    cmp /tmp/sent /tmp/echoed
}

# never COUNTER...: these counters of the network stack are zero.
never() {
    equal "$(nstat -asz "$@" | awk '!/^#/ { sum += $2 } END { print sum }')" 0
}

# TCP would hide a bad checksum by sending again.
checksums_were_right() {
    never TcpInCsumErrors IpInHdrErrors
}

carries_tcp() {
    ethtool -k "$LINK" | grep 'tcp-segmentation-offload: on'
    echoes "$FAR"
    checksums_were_right
    host checksums_were_right
}

carries_ipv6() {
    host sysctl -q net.ipv6.conf.tap0.disable_ipv6=0
    host ip address add "$FAR_V6/64" dev tap0 nodad
    sysctl -q "net.ipv6.conf.$LINK.disable_ipv6=0"
    ip address add fd00:9::2/64 dev "$LINK" nodad
    pings "$FAR_V6"
    echoes "$FAR_V6"
    host checksums_were_right
    sysctl -q "net.ipv6.conf.$LINK.disable_ipv6=1"
    host sysctl -q net.ipv6.conf.tap0.disable_ipv6=1
}

carries_jumbo_frames() {
    host ip link set tap0 mtu 9000
    ip link set "$LINK" mtu 9000
    eventually 60 has_carrier 1
    pings "$FAR" -s 8972
    echoes "$FAR"
    host checksums_were_right
    never IpReasmReqds IpFragCreates
}

# toeplitz KEY BYTE...: sets `hash`, bit by bit as the RSS specification defines it.
toeplitz() {
    local key=${1//:/} window byte bit
    hash=0
    for byte in "${@:2}"; do
        window=$((16#${key:0:10}))
        for bit in {7..0}; do
            hash=$((hash ^ (byte >> bit & 1) * (window >> (bit + 1) & 0xffffffff)))
        done
        key=${key:2}
    done
}

# knock ADDRESS PORT...: a SYN from port 5000 to each, which the guest refuses.
knock() {
    local port range=/proc/sys/net/ipv4/ip_local_port_range usual
    usual=$(cat "$range")
    echo 5000 5000 >"$range"
    for port in "${@:2}"; do
        if : 2>/dev/null <"/dev/tcp/$1/$port"; then return 1; fi
    done
    echo "$usual" >"$range"
}

steers_by_rss() {
    local hash key table port queue ports=("" "") chosen before after
    # The first verification vector of the 82599's datasheet.
    toeplitz 6d5a56da255b0ec24167253d43a38fb0 66 9 149 187 161 142 100 80 10 234 6 230
    equal "$hash" $((0x51ccc178))

    # A fixed key, as long as the driver's own, makes the run repeatable.
    key=$(ethtool -x "$LINK" | awk -F: 'NF >= 40 { for (i = 1; i <= NF; i++) printf "%02x:", i * i * 37 % 251 }')
    ethtool -X "$LINK" hkey "${key%:}" weight 2 3
    read -ra table <<<"$(ethtool -x "$LINK" | awk '$1 ~ /^[0-9]+:$/ { $1 = ""; printf "%s", $0 }')"
    for port in {1000..1015}; do
        # shellcheck disable=SC2086 # each address is four arguments
        toeplitz "$key" ${FAR//./ } ${NEAR//./ } $((5000 >> 8)) $((5000 & 255)) $((port >> 8)) $((port & 255))
        ports[table[hash % ${#table[@]}]]+=" $port"
    done

    # Address resolution would add frames of its own.
    ip neighbour replace "$FAR" lladdr "$(host cat /sys/class/net/tap0/address)" dev "$LINK"
    read -ra after <<<"$(queue_counts rx)"
    for queue in 0 1; do
        read -ra chosen <<<"${ports[queue]}"
        before=("${after[@]}")
        host knock "$NEAR" "${chosen[@]}"
        read -ra after <<<"$(queue_counts rx)"
        echo "ports ${chosen[*]} are for queue $queue; the counts went from ${before[*]} to ${after[*]}"
        ((${#chosen[@]} > 0 && after[queue] >= before[queue] + ${#chosen[@]}))
        equal "${after[1 - queue]}" "${before[1 - queue]}"
    done
    ip neighbour delete "$FAR" dev "$LINK"
}

sends_on_two_queues() {
    local cpu before after
    read -ra before <<<"$(queue_counts tx)"
    for cpu in 0 1; do
        echo $((1 << cpu)) >"/sys/class/net/$LINK/queues/tx-$cpu/xps_cpus"
    done
    for cpu in 0 1; do
        taskset -c "$cpu" ping -q -c 2 -i 0.02 -W 10 "$FAR"
    done
    read -ra after <<<"$(queue_counts tx)"
    ((after[0] > before[0] && after[1] > before[1])) || fail "${before[*]} became ${after[*]}"
}

# The chip's own counters, under either driver's names: frames in, and frames out.
chip_counts() {
    counts '(rx_pkts_nic|port.rx_(uni|multi|broad)cast)' '(tx_pkts_nic|port.tx_(uni|multi|broad)cast)'
}

wire_counts() {
    paste -d ' ' /sys/class/net/tap0/statistics/{tx,rx}_packets
}

counts_agree() {
    [[ $(chip_counts) == "$(host wire_counts)" ]]
}

# With segmentation, this only holds if the chip counts what it has put on the wire.
counts_match() {
    eventually 20 counts_agree || fail "the chip has $(chip_counts), the wire $(host wire_counts)"
    equal "$(counts tx_errors)" 0
    # The noisy cable's damaged frames, which are not among the good ones above.
    (($(counts '(port.)?rx_(crc|length)_errors') > 0))
}

follows_the_cable() {
    host move_cable
    eventually 60 has_carrier 0
    host move_cable
    eventually 60 has_carrier 1
    pings "$FAR"
}

# Signals the server at the end of this port's socket.
move_cable() {
    kill -USR1 "$(ss -Hxp src /run/lab/nic0.socket | grep -oP 'pid=\K[0-9]+')"
}

reloads() {
    modprobe -r "$DRIVER"
    [[ ! -e /sys/bus/pci/devices/$NIC0/net ]]
    probes
    links
    pings "$FAR"
}

notices_the_frame_limit() {
    dmesg | grep -F '(1526) has been set below the default'
}

# i40e also logs each command that the flaky firmware refuses, with the firmware's code.
never_hung() {
    equal "$(dmesg | grep -iwE 'hang|hung|tx.timeout|reset adapter|malicious|failed' |
        grep -v 'aq_err I40E_AQ_RC_EIO$' || true)" ''
}

host ip address add "$FAR/24" dev tap0
# The far end stays silent until it is spoken to, so that frames can be counted exactly.
host ip neighbour add "$NEAR" lladdr "$MAC" dev tap0
host echo_server

check "$DRIVER probes" probes
check "the link comes up" links
check "ping" pings "$FAR"
check "TCP both ways, with segmentation and checksums offloaded" carries_tcp
check "the chip's counters match the wire's" counts_match
if [[ $PART == used ]]; then
    check "it notices the frame limit that was left" notices_the_frame_limit
else
    check "flows reach the queues that the Toeplitz hash predicts" steers_by_rss
    check "both queues transmit" sends_on_two_queues
    check "IPv6" carries_ipv6
    check "jumbo frames" carries_jumbo_frames
fi
check "the link follows the cable" follows_the_cable
check "unload and reload" reloads
check "no hang in the kernel's log" never_hung
