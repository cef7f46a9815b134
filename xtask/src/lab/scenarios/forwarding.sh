# shellcheck shell=bash
# For scenarios that run the forwarder on three ports through VFIO.
# The wire of port n leads to a host, the namespace `wiren`, whose address is 10.0.0.1n.

readonly AS_USER=(setpriv --reuid=nobody --regid=nogroup --clear-groups)

# On the host

connect_hosts() {
    for port in 0 1 2; do
        ip netns add "wire$port"
        ip link set "tap$port" netns "wire$port"
        ip -n "wire$port" address add "10.0.0.1$port/24" dev "tap$port"
        ip netns exec "wire$port" sh -c 'echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6'
        ip -n "wire$port" link set "tap$port" up
        ip netns exec "wire$port" nc -ll -p 7 -e cat &
        wait_for_server 7 ip netns exec "wire$port"
    done
    head -c 1M /dev/urandom >/run/data
}

# ping_from_0 ADDRESS: after one answer, which may have to wait for the link, all must come.
ping_from_0() {
    ip -n wire0 neighbour flush all
    eventually 30 ip netns exec wire0 busybox ping -q -c 1 -W 1 "$1"
    ip netns exec wire0 busybox ping -q -A -c 10 -s 1472 -w 30 "$1" | grep ' 10 packets received'
}

# tcp_from_0 ADDRESS: has a megabyte echoed, and compares it.
tcp_from_0() {
    # shellcheck disable=SC2016
    ip netns exec wire0 timeout 90 bash -c \
        'exec 3<>"/dev/tcp/$0/7"; cat /run/data >&3 & head -c 1M <&3 | cmp - /run/data' "$1"
}

traffic_from_0() {
    ping_from_0 "$1"
    tcp_from_0 "$1"
}

# start_load ADDRESS: a TCP stream in both directions, already flowing on return.
start_load() {
    rm -f /run/echoed
    # shellcheck disable=SC2016
    ip netns exec wire0 timeout 90 bash -c \
        'exec 3<>"/dev/tcp/$0/7"; head -c 1G /dev/zero >&3 & head -c 200K <&3 >/dev/null
         touch /run/echoed; cat <&3 >/dev/null' "$1" &
    echo $! >/run/load.pid
    eventually 60 test -e /run/echoed
}

stop_load() {
    kill "$(</run/load.pid)"
}

# In the guest

driver_of() {
    basename "$(readlink "/sys/bus/pci/devices/$1/driver")"
}

# start_forwarder ARGUMENT...: as an ordinary user, until stop_forwarder or the end of the check.
start_forwarder() {
    : >/tmp/forwarder.log
    "${AS_USER[@]}" forwarder "$@" --workers 2 --json >/tmp/report.json 2>>/tmp/forwarder.log &
    forwarder=$!
    trap 'kill -9 "$forwarder" 2>/dev/null && wait "$forwarder" || cat /tmp/forwarder.log' EXIT
    eventually 60 forwarder_said '^running\|^error'
    forwarder_said '^running 2 workers'
}

forwarder_said() {
    grep -q "$1" /tmp/forwarder.log
}

stop_forwarder() {
    kill -TERM "$forwarder"
    wait "$forwarder"
    cat /tmp/report.json
    jq -e '.rx_packets + .created == .tx_packets + .consumed + ([.dropped[]] | add)
        and all(.ports[]; .tx_packets > 0)' /tmp/report.json
}

# Vector 1 belongs to the first receive queue.
queue_interrupts() {
    awk -v name="vfio-msix[1]($1)" '$NF == name { print $2 + $3 }' /proc/interrupts
}

# refused PATTERN COMMAND...: the command fails with one line, which matches.
refused() {
    local pattern=$1 status=0
    shift
    "$@" >/dev/null 2>/tmp/refusal || status=$?
    cat /tmp/refusal
    equal "$status" 1
    equal "$(wc -l </tmp/refusal)" 1
    [[ $(</tmp/refusal) =~ $pattern ]] || fail "that does not match: $pattern"
}

# forwarder_refuses PATTERN PORT...
forwarder_refuses() {
    refused "$1" "${AS_USER[@]}" forwarder "${@:2}" --duration 1
}

survives_kill() {
    start_forwarder "$NIC0" "$NIC2" --poll busy
    host start_load 10.0.0.12
    kill -9 "$forwarder"
    wait "$forwarder" || equal $? 137
    start_forwarder "$NIC0" "$NIC2" --poll interrupt
    host stop_load
    host traffic_from_0 10.0.0.12
    stop_forwarder
}

yields_to_an_unbind_request() {
    start_forwarder "$NIC0" "$NIC2" --poll interrupt
    host ping_from_0 10.0.0.12
    echo "$NIC2" >/sys/bus/pci/drivers/vfio-pci/unbind &
    eventually 30 forwarder_said "$NIC2: the kernel wants the device back"
    wait "$forwarder" || equal $? 1
    wait $!
    [[ ! -e /sys/bus/pci/devices/$NIC2/driver ]]
    jq -e '.rx_packets + .created == .tx_packets + .consumed + ([.dropped[]] | add)' /tmp/report.json
}
