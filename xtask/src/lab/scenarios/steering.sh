# shellcheck shell=bash
# Of eight flows, flow n sends 2^n frames. So the bits of a queue's count say which flows reached it.

readonly LINK=eth0 NEAR=10.9.0.2 FAR=10.9.0.1
# Our driver's default. Its default table takes the queues in turn, as `ethtool -X equal` does.
readonly KEY=6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa

# On the host: flow n goes from port 5000 to port 1000 + 37 n.
send_flows() {
    local flow frame
    echo 5000 5000 >/proc/sys/net/ipv4/ip_local_port_range
    for flow in {0..7}; do
        for ((frame = 0; frame < 1 << flow; frame++)); do
            echo >"/dev/udp/$1/$((1000 + 37 * flow))"
        done
    done
}

queue_counts() {
    ethtool -S "$LINK" | awk '$1 ~ /^rx(_queue_[01]_|-[01].)packets:$/ { print $2 }' | xargs
}

# has_received FRAMES BEFORE...: sets `gained` to what each queue has received since.
has_received() {
    local now
    read -ra now <<<"$(queue_counts)"
    gained="$((now[0] - $2)) $((now[1] - $3))"
    ((now[0] - $2 + now[1] - $3 >= $1))
}

# spread FRAMES COMMAND...: prints how Linux spreads the frames that the command brings in.
spread() {
    local before gained
    eventually 60 grep -qx 1 "/sys/class/net/$LINK/carrier"
    read -ra before <<<"$(queue_counts)"
    "${@:2}" >&2
    eventually 20 has_received "$1" "${before[@]}" || echo "only $gained" >&2
    echo "$gained"
}

linux_spreads_flows() {
    local bytes key
    bytes=$(ethtool -x "$LINK" | awk -F: 'NF >= 40 { print NF }')
    key=$(printf '%-*s' $((2 * bytes)) "$KEY" | tr ' ' 0 | sed 's/../&:/g')
    ethtool -X "$LINK" hkey "${key%:}" equal 2
    [[ $DRIVER != ixgbe ]] || ethtool -N "$LINK" rx-flow-hash udp4 sdfn
    spread 255 host send_flows "$NEAR" | tee /tmp/linux
    grep -qx '[1-9][0-9]* [1-9][0-9]*' /tmp/linux
}

# The far end refuses each connection, which makes one frame.
connect_from_processor_1() {
    local port
    for port in {2000..2007}; do
        if taskset -c 1 bash -c ": </dev/tcp/$FAR/$port" 2>/dev/null; then return 1; fi
    done
}

replies_follow_the_sender() {
    ethtool -X "$LINK" weight 1 0
    echo 1 >"/sys/class/net/$LINK/queues/tx-0/xps_cpus"
    echo 2 >"/sys/class/net/$LINK/queues/tx-1/xps_cpus"
    equal "$(spread 8 connect_from_processor_1)" "0 8"
}

rules_steer_and_drop() {
    local flow=(flow-type udp4 src-ip "$FAR" dst-ip 10.9.0.0 m 0.0.0.255 src-port 5000 dst-port)
    ethtool -K "$LINK" ntuple on
    ethtool -X "$LINK" weight 1 0
    ethtool -N "$LINK" "${flow[@]}" 1000 action -1 loc 0
    ethtool -N "$LINK" "${flow[@]}" 1037 action 1 loc 1
    ethtool -N "$LINK" "${flow[@]}" 1074 action 1 loc 2
    ethtool -N "$LINK" "${flow[@]}" 1111 action 1 loc 3
    ethtool -N "$LINK" delete 2
    equal "$(spread 254 host send_flows "$NEAR")" "244 10"
}

sent_back() {
    (($(host cat /sys/class/net/tap0/statistics/rx_packets) >= $1))
}

# forward FRAMES OPTIONS COMMAND...: runs the forwarder until so many frames of the host's command are back.
forward() {
    local before options
    read -ra options <<<"$2"
    : >/tmp/forwarder.log
    forwarder "$NIC0" "${options[@]}" --poll interrupt --json >/tmp/report.json 2>>/tmp/forwarder.log &
    forwarder=$!
    trap 'kill -9 "$forwarder" 2>/dev/null || cat /tmp/forwarder.log' EXIT
    eventually 60 grep -q '^running' /tmp/forwarder.log
    before=$(host cat /sys/class/net/tap0/statistics/rx_packets)
    host "${@:3}"
    eventually 60 sent_back $((before + $1))
    kill -TERM "$forwarder"
    wait "$forwarder"
}

ours_agrees() {
    ixyctl bind --force "$NIC0"
    forward 255 "--queues 2" send_flows "$NEAR"
    equal "$(jq -r '.ports[0].rx_queue_packets | join(" ")' /tmp/report.json)" "$(</tmp/linux)"
}

# On the host: send_evenly ADDRESS BITS sends the flows whose bits are set, in turn, for a second or so.
send_evenly() {
    local round flow
    for round in {1..400}; do
        for flow in {0..7}; do
            if (($2 >> flow & 1)); then echo >"/dev/udp/$1/$((1000 + 37 * flow))"; fi
        done
        if ((round % 10 == 0)); then sleep 0.02; fi
    done
}

# Only flows of the first queue are sent, so whatever reaches the second was moved there.
buckets_move() {
    local first_queue
    read -r first_queue _ </tmp/linux
    forward 400 "--workers 2 --steer balanced" send_evenly "$NEAR" "$first_queue"
    jq -e '.counters.bucket_moves > 0 and .ports[0].rx_queue_packets[1] > 0 and .workers[1].packets > 0' \
        /tmp/report.json || { cat /tmp/report.json && return 1; }
}

# Address resolution would add frames of its own.
host ip address add "$FAR/24" dev tap0
host ip neighbour add "$NEAR" lladdr 02:00:00:00:00:00 dev tap0
modprobe "$DRIVER"
ip address add "$NEAR/24" dev "$LINK"
ip link set "$LINK" up
eventually 60 grep -qx 1 "/sys/class/net/$LINK/carrier"
ip neighbour replace "$FAR" lladdr "$(host cat /sys/class/net/tap0/address)" dev "$LINK"

check "$DRIVER spreads flows over both queues" linux_spreads_flows
if [[ $DRIVER == ixgbe ]]; then
    check "its Flow Director samples bring replies to the sender's queue" replies_follow_the_sender
    check "its Flow Director rules steer, drop and can be removed" rules_steer_and_drop
fi
check "our driver gives each flow the same queue as $DRIVER" ours_agrees
check "balanced steering moves buckets to the idle worker" buckets_move
