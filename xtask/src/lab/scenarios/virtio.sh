# shellcheck shell=bash
# $NIC0 has two queues and RSS, $NIC1 two queues without, and $NIC2 is the plainest that will do.
# $NIC3 is QEMU's default device, whose DMA bypasses the IOMMU. $NIC4 is on a bus that has none.

# shellcheck source=xtask/src/lab/scenarios/forwarding.sh
source "${BASH_SOURCE[0]%/*}/forwarding.sh"

# On the host

bridge_two_ports() {
    ip link add bridge0 type bridge
    for tap in tap0 tap1; do
        ip link set "$tap" mtu 9000 master bridge0 up
    done
    ip link set bridge0 up
}

remove_bridge() {
    ip link delete bridge0
    for tap in tap0 tap1; do
        ip link set "$tap" mtu 1500
    done
}

# send_flows ADDRESS: 1,500 datagrams in three flows at a time, which change every fifth of a second.
send_flows() {
    ip -n wire0 neighbour replace "$1" lladdr 02:00:00:00:00:00 dev tap0
    # shellcheck disable=SC2016
    ip netns exec wire0 bash -c '
        for flow in {0..15}; do exec {socket}>"/dev/udp/$0/$((1000 + flow))"; sockets+=("$socket"); done
        for round in {0..99}; do
            for _ in {1..5}; do
                for socket in "${sockets[@]:round / 10:3}"; do echo >&"$socket"; done
            done
            sleep 0.02
        done' "$1"
    ip -n wire0 neighbour delete "$1" dev tap0
}

# set_link PORT on|off
set_link() {
    exec 3<>/dev/tcp/127.0.0.1/4444
    printf 'set_link net%s %s\ninfo status\n' "$1" "$2" >&3
    grep -q -m 1 'VM status' <&3
}

# In the guest

virtio_interface() {
    ls "/sys/bus/pci/devices/$1"/virtio*/net
}

devices_are_listed() {
    ixyctl devices
    ixyctl devices --json | jq -e '[.devices[].chip] == [range(5) | "virtio-net"]'
}

active_interface_is_kept() {
    local interface
    interface=$(virtio_interface "$NIC2")
    ip link add bridge0 type bridge
    ip link set "$interface" master bridge0
    refused "$interface carries bridge0; .*--force" ixyctl bind "$NIC2"
    ip link delete bridge0
}

bypass_is_refused() {
    local message="$NIC3: its DMA bypasses the IOMMU; .*iommu_platform=on.*af_xdp:"
    refused "$message" ixyctl bind "$NIC3"
    { ixyctl doctor "$NIC3" || true; } | grep -E "^FAILED +card +$message"
    ixyctl bind "$NIC3" --force --user nobody
    forwarder_refuses "$message" "$NIC3"
}

bound_for_a_user() {
    ixyctl bind "$NIC0" "$NIC1" "$NIC2" --user nobody
    "${AS_USER[@]}" ixyctl doctor "$NIC0" "$NIC1" "$NIC2"
}

library_tests_pass() {
    # Rings of jumbo frames need more.
    ulimit -l 65536
    host bridge_two_ports
    trap 'host remove_bridge' EXIT
    "${AS_USER[@]}" ixy-corec-tests --ignored virtio:: | tee /tmp/tests.log
    grep -q '^test result: ok. [1-9]' /tmp/tests.log
}

# forwards PORT ARGUMENT...: between port 0 and another.
forwards() {
    local other=NIC$1
    start_forwarder "$NIC0" "${!other}" "${@:2}"
    host traffic_from_0 "10.0.0.1$1"
    if [[ $* == *interrupt* ]]; then
        (($(queue_interrupts "$NIC0") > 1 && $(queue_interrupts "${!other}") > 1))
    fi
    stop_forwarder
}

buckets_move() {
    start_forwarder "$NIC0" --steer balanced --poll interrupt
    host send_flows 10.0.0.99
    stop_forwarder
    jq -e '.counters.bucket_moves > 0 and .rx_packets >= 1500 and all(.workers[]; .packets > 0)' /tmp/report.json
}

follows_the_link() {
    host set_link 2 off
    start_forwarder "$NIC0" "$NIC2" --poll interrupt
    host set_link 2 on
    eventually 30 forwarder_said "$NIC2: the link is up"
    host ping_from_0 10.0.0.12
    host set_link 2 off
    eventually 30 forwarder_said "$NIC2: the link is down"
    host set_link 2 on
    stop_forwarder
}

linux_works_again() {
    ixyctl unbind "$NIC0"
    equal "$(driver_of "$NIC0")" virtio-pci
    local interface
    interface=$(virtio_interface "$NIC0")
    ip address add 10.0.0.1/24 dev "$interface"
    ip link set "$interface" up
    host ping_from_0 10.0.0.1
}

no_iommu() {
    local message="$NIC4: no IOMMU is active for it; .*intel-iommu.*intel_iommu=on.*af_xdp:"
    forwarder_refuses "$message" "$NIC4"
    refused "$message" ixyctl bind "$NIC4"
    { ixyctl doctor "$NIC4" || true; } | grep -E "^FAILED +card +$message"
}

# What most distributions allow a user.
ulimit -l 8192
modprobe -a virtio_net bridge
check "ixyctl lists the devices" devices_are_listed
check "an interface in use is not bound" active_interface_is_kept
check "cause and remedy: no iommu_platform" bypass_is_refused
check "cause and remedy: no IOMMU" no_iommu
check "the doctor is content with bound devices" bound_for_a_user
check "cause and remedy: too many queues" \
    forwarder_refuses "it has 1 receive queues, not 2; .*mq=on" "$NIC2" --queues 2
check "RSS, checksums, jumbo frames and reset" library_tests_pass
host connect_hosts
check "ping and TCP by polling" forwards 2 --poll busy
check "ping and TCP by interrupt" forwards 2 --poll interrupt
check "ping and TCP in order" forwards 2 --ordered --poll interrupt
check "ping and TCP on two queues" forwards 1 --queues 2 --poll metronome
check "balanced steering moves buckets" buckets_move
check "the forwarder starts again after kill -9 under load" survives_kill
check "a link may be down at the start, and its changes are reported" follows_the_link
check "an unbind request ends the port" yields_to_an_unbind_request
check "after ixyctl unbind, Linux's driver works again" linux_works_again
