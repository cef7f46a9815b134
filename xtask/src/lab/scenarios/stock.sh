# shellcheck shell=bash
# Linux's driver, $DRIVER, works on the software NIC. The far end of the wire is Linux too, so
# neither side of any check is our code, but for the model between them.

MAC=02:00:00:00:00:00
NEAR=10.9.0.2
FAR=10.9.0.1
FAR_V6=fd00:9::1

nic() {
    interface_of "$NIC0"
}

# count NAME: one figure of `ethtool -S`.
count() {
    ethtool -S "$(nic)" | awk -v name="$1:" '$1 == name { print $2; found = 1 } END { exit !found }'
}

has_carrier() {
    [[ $(<"/sys/class/net/$(nic)/carrier") == "$1" ]]
}

probes() {
    modprobe "$DRIVER"
    equal "$(<"/sys/class/net/$(nic)/address")" "$MAC"
}

links() {
    ip address add "$NEAR/24" dev "$(nic)"
    ip link set "$(nic)" up
    eventually 60 has_carrier 1
    equal "$(<"/sys/class/net/$(nic)/speed")" 10000
}

# pings ADDRESS [OPTION...]
pings() {
    eventually 30 ping -q -c 1 -W 2 "$@"
    ping -q -c 5 -i 0.02 -W 10 "$@" | grep ' 0% packet loss'
}

echo_server() {
    busybox nc -ll -p 7007 -e cat </dev/null >/dev/null 2>&1 &
    eventually 10 listens
}

listens() {
    [[ -n $(ss -Hltn 'sport = 7007') ]]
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

# TCP would hide a bad checksum by sending again.
checksums_were_right() {
    equal "$(nstat -asz TcpInCsumErrors IpInHdrErrors | awk '!/^#/ { sum += $2 } END { print sum }')" 0
}

carries_tcp() {
    ethtool -k "$(nic)" | grep 'tcp-segmentation-offload: on'
    echoes "$FAR"
    checksums_were_right
    host checksums_were_right
}

carries_ipv6() {
    host sysctl -q net.ipv6.conf.tap0.disable_ipv6=0
    host ip address add "$FAR_V6/64" dev tap0 nodad
    sysctl -q "net.ipv6.conf.$(nic).disable_ipv6=0"
    ip address add fd00:9::2/64 dev "$(nic)" nodad
    pings "$FAR_V6"
    echoes "$FAR_V6"
    host checksums_were_right
    sysctl -q "net.ipv6.conf.$(nic).disable_ipv6=1"
    host sysctl -q net.ipv6.conf.tap0.disable_ipv6=1
}

carries_jumbo_frames() {
    host ip link set tap0 mtu 9000
    ip link set "$(nic)" mtu 9000
    eventually 60 has_carrier 1
    pings "$FAR" -s 8972
    echoes "$FAR"
    host checksums_were_right
    equal "$(nstat -asz IpReasmReqds IpFragCreates | awk '!/^#/ { sum += $2 } END { print sum }')" 0
}

# toeplitz KEY BYTE...: the hash, bit by bit, as the RSS specification defines it.
toeplitz() {
    local key=${1//:/} hash=0 window bit
    for byte in "${@:2}"; do
        window=$((16#${key:0:10}))
        for bit in {7..0}; do
            hash=$((hash ^ (byte >> bit & 1) * (window >> (bit + 1) & 0xffffffff)))
        done
        key=${key:2}
    done
    echo "$hash"
}

# rss_queue KEY PORT: where a key and the driver's table put a flow from port 5000 at the far end.
rss_queue() {
    local table hash
    read -ra table <<<"$(ethtool -x "$(nic)" | sed -n 's/^ *[0-9]*: \+//p' | tr '\n' ' ')"
    hash=$(toeplitz "$1" 10 9 0 1 10 9 0 2 $((5000 >> 8)) $((5000 & 255)) $(($2 >> 8)) $(($2 & 255)))
    echo "${table[hash % ${#table[@]}]}"
}

queue_packets() {
    case $DRIVER in
    ixgbe) count "$1_queue_$2_packets" ;;
    i40e) count "$1-$2.packets" ;;
    esac
}

# knock PORT: one SYN, which the guest refuses.
knock() {
    ! busybox nc -w 10 -p 5000 10.9.0.2 "$1" </dev/null 2>/dev/null
}

steers_by_rss() {
    local key port queue before seen=
    equal "$(toeplitz 6d:5a:56:da:25:5b:0e:c2:41:67:25:3d:43:a3:8f:b0 \
        66 9 149 187 161 142 100 80 10 234 6 230)" $((0x51ccc178))
    # A fixed key makes the run repeatable; it is as long as the driver's own.
    key=$(ethtool -x "$(nic)" | awk -F: 'NF > 30 { for (i = 1; i <= NF; i++) printf "%02x:", i * i * 37 % 251 }')
    ethtool -X "$(nic)" hkey "${key%:}" weight 1 1
    for port in 1000 1001 2002 2003 3004 3005; do
        queue=$(rss_queue "$key" "$port")
        before=$(queue_packets rx "$queue")
        host knock "$port"
        equal "$(queue_packets rx "$queue")" $((before + 1))
        seen+=$queue
    done
    [[ $seen == *0* && $seen == *1* ]] || fail "the flows only reached queues $seen"
}

sends_on_two_queues() {
    local cpu before
    for cpu in 0 1; do
        echo $((1 << cpu)) >"/sys/class/net/$(nic)/queues/tx-$cpu/xps_cpus"
    done
    for cpu in 0 1; do
        before=$(queue_packets tx "$cpu")
        taskset -c "$cpu" ping -q -c 1 -W 10 "$FAR"
        eventually 10 has_sent "$cpu" $((before + 1))
    done
}

has_sent() {
    (($(queue_packets tx "$1") >= $2))
}

# The chip's own counters: frames in, and frames out.
chip_counts() {
    case $DRIVER in
    ixgbe) echo "$(count rx_pkts_nic) $(count tx_pkts_nic)" ;;
    i40e)
        echo "$(($(count port.rx_unicast) + $(count port.rx_multicast) + $(count port.rx_broadcast)))" \
            "$(($(count port.tx_unicast) + $(count port.tx_multicast) + $(count port.tx_broadcast)))"
        ;;
    esac
}

wire_counts() {
    cat /sys/class/net/tap0/statistics/{tx,rx}_packets | paste -s -d ' '
}

counts_agree() {
    [[ $(chip_counts) == "$(host wire_counts)" ]]
}

# With segmentation, this only holds if the chip counts what it has put on the wire.
counts_match() {
    eventually 20 counts_agree || fail "the chip has $(chip_counts), the wire $(host wire_counts)"
    equal "$(count rx_errors) $(count tx_errors)" "0 0"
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

never_hung() {
    ! dmesg | grep -iE 'hang|hung|tx.timeout|reset adapter|malicious|fail'
}

host ip address add "$FAR/24" dev tap0
# No address resolution from the far end, whose frames would be counted along with a flow's.
host ip neighbour add "$NEAR" lladdr "$MAC" dev tap0
host echo_server

check "$DRIVER probes" probes
check "the link comes up" links
check "ping" pings "$FAR"
check "TCP both ways, with segmentation and checksums offloaded" carries_tcp
check "the chip's counters match the wire's" counts_match
check "flows reach the queues that the Toeplitz hash predicts" steers_by_rss
check "both queues transmit" sends_on_two_queues
check "IPv6" carries_ipv6
check "jumbo frames" carries_jumbo_frames
check "the link follows the cable" follows_the_cable
check "unload and reload" reloads
check "no hang in the kernel's log" never_hung
