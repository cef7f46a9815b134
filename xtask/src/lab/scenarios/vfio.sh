# shellcheck shell=bash
# $NIC0 and $NIC1 are the ports of one card, in one IOMMU group; $NIC2 is a card of its own.

# shellcheck source=xtask/src/lab/scenarios/forwarding.sh
source "${BASH_SOURCE[0]%/*}/forwarding.sh"

readonly UNSUPPORTED=0000:00:08.0

# On the host

# A capture of frames of 9000 bytes' payload and of 1500, with no tag, one and two.
long_frames() {
    local tags payload length
    printf '\xd4\xc3\xb2\xa1\x02\0\x04\0\0\0\0\0\0\0\0\0\xff\xff\0\0\x01\0\0\0'
    for payload in 1500 9000; do
        for tags in '' '\x81\x00\xc0\x07' '\x88\xa8\x00\x07\x81\x00\x00\x08'; do
            length=$((14 + ${#tags} / 4 + payload))
            printf -v length '\\x%02x\\x%02x\\x00\\x00' $((length & 255)) $((length >> 8))
            printf '\0\0\0\0\0\0\0\0%b%b' "$length" "$length"
            printf '\x02\0\0\0\0\x66\x02\0\0\0\0\x77%b\x88\xb5' "$tags"
            head -c "$payload" /run/data
        done
    done
}

long_frames_cross_from_0_to_2() {
    long_frames >/run/sent.pcap
    ip -n wire0 link set tap0 mtu 9100
    ip netns exec wire2 timeout 90 tcpdump -Z root -i tap2 -c 6 -w /run/got.pcap \
        ether src 02:00:00:00:00:77 2>/run/tcpdump.log &
    local capture=$!
    eventually 30 grep -q listening /run/tcpdump.log
    ip netns exec wire0 forwarder emu:82599,rx_pcap=/run/sent.pcap af_packet:tap0 --mtu 9000 --quiet &
    local sender=$!
    wait "$capture"
    kill "$sender" || true
    wait "$sender"
    cmp <(tcpdump -Z root -nt -xx -r /run/sent.pcap) <(tcpdump -Z root -nt -xx -r /run/got.pcap)
    ip -n wire0 link set tap0 mtu 1500
}

toggle_cable() {
    kill -USR1 "$(<"/run/lab/nic$1.pid")"
}

# In the guest

group_of() {
    basename "$(readlink "/sys/bus/pci/devices/$1/iommu_group")"
}

# The kernel counts a page as locked once for each mapping of it.
pool_is_mapped_once() {
    awk '/^VmLck/ { locked = $2 } /^RssAnon/ { resident = $2 }
        END { print locked, "KiB locked of", resident; exit !(0 < locked && locked <= resident) }' \
        "/proc/$forwarder/status"
}

# forwards POLL PORT: between port 0 and another.
forwards() {
    local other=NIC$2
    start_forwarder "$NIC0" "${!other}" --poll "$1"
    host traffic_from_0 "10.0.0.1$2"
    pool_is_mapped_once
    if [[ $1 == interrupt ]]; then
        (($(queue_interrupts "$NIC0") > 1 && $(queue_interrupts "${!other}") > 1))
    fi
    stop_forwarder
}

# machine_has BITS
machine_has() {
    equal $(((0x$(</sys/class/iommu/dmar0/intel-iommu/cap) >> 16 & 63) + 1)) "$1"
    equal "$(group_of "$NIC0")" "$(group_of "$NIC1")"
    [[ $(group_of "$NIC0") != "$(group_of "$NIC2")" ]]
}

check_forwarding() {
    check "the IOMMU has $1 bits, and the three ports are in two groups" machine_has "$1"
    check "ping and TCP by polling, in one group" forwards busy 1
    check "ping and TCP by polling, across two groups" forwards busy 2
    check "ping and TCP by interrupt, in one group" forwards interrupt 1
    check "ping and TCP by interrupt, across two groups" forwards interrupt 2
}

devices_are_listed() {
    ixyctl devices
    ixyctl devices --json | jq -e --arg driver "$LINUX_DRIVER" --arg other "$UNSUPPORTED" \
        '.devices | map(select(.supported | not).address) == [$other]
        and map(select(.supported).driver) == [$driver, $driver, $driver]'
}

active_interface_is_kept() {
    local interface
    interface=$(interface_of "$NIC0")
    ip address add 10.0.0.1/24 dev "$interface"
    refused "$interface has the address 10.0.0.1; .*--force" ixyctl bind "$NIC0"
    equal "$(driver_of "$NIC0")" "$LINUX_DRIVER"
    ixyctl bind "$NIC0" --force
    equal "$(driver_of "$NIC0")" vfio-pci
}

group_not_viable() {
    ixyctl bind "$NIC0" --user nobody
    local cause="shares IOMMU group [0-9]+ with $NIC1, which is bound to $LINUX_DRIVER"
    forwarder_refuses "$NIC0: $cause; run .ixyctl bind $NIC1" "$NIC0"
}

no_permission() {
    refused "run ixyctl as root" "${AS_USER[@]}" ixyctl bind "$NIC2"
    ixyctl bind "$NIC1" "$NIC2"
    forwarder_refuses "no permission to open /dev/vfio/[0-9]+; .*ixyctl bind $NIC2 --user" "$NIC2"
}

doctor_follows_the_remedy() {
    { "${AS_USER[@]}" ixyctl doctor "$NIC2" --json || true; } |
        jq -e '.checks | map(select(.status == "failed").name) == ["permissions"]'
    ixyctl bind "$NIC2" --user nobody
    "${AS_USER[@]}" ixyctl doctor "$NIC0" "$NIC1" "$NIC2"
}

memlock_too_low() {
    ulimit -l 1024
    forwarder_refuses "[0-9]+ KiB of locked memory, and the limit is 1024 KiB; .*ulimit -l" "$NIC0"
}

in_use() {
    start_forwarder "$NIC0" --poll interrupt
    forwarder_refuses "$NIC1: in use: .*; stop that process" "$NIC1"
    refused "$NIC0: in use: .*; stop that process" ixyctl unbind "$NIC0"
    forwarder_refuses "$NIC2: already open in this process; name each port once" "$NIC2" "${NIC2#0000:}"
}

unsupported_card() {
    refused "8086:10d3 is not a supported" ixyctl bind "$UNSUPPORTED"
    ixyctl bind "$UNSUPPORTED" --force --user nobody
    forwarder_refuses "8086:10d3 is not a supported .*; .*af_packet" "$UNSUPPORTED"
}

# unchrooted COMMAND...: the script runs in a chroot, where nobody may make a user namespace.
unchrooted() {
    # shellcheck disable=SC2016
    nsenter --target 1 --mount /busybox unshare -m /busybox sh -ec \
        'cd /host; /busybox mount --move . /; exec /busybox chroot . /usr/bin/env "$@"' sh "$@"
}

# The capability to lock memory counts for nothing in a user namespace, to the kernel and the doctor.
doctor_in_a_user_namespace() {
    ulimit -l 1024
    local memlock='.checks[] | select(.name == "memlock").status'
    equal "$(ixyctl doctor "$NIC0" --json | jq -r "$memlock")" ok
    local inside=(unchrooted "${AS_USER[@]}" unshare --map-root-user)
    equal "$("${inside[@]}" ixyctl doctor "$NIC0" --json | jq -r "$memlock")" warning
    refused "of locked memory" "${inside[@]}" forwarder "$NIC0" --duration 1
}

# linux_uses PORT: with the usual MTU, and stripping tags.
linux_uses() {
    local address=NIC$1 interface
    interface=$(interface_of "${!address}")
    ip address add 10.0.0.1/24 dev "$interface"
    ip link set "$interface" up
    eventually 30 ping -q -c 1 -W 1 "10.0.0.1$1"
    ip address flush dev "$interface"
}

long_frames_after_linux() {
    linux_uses 0
    linux_uses 2
    ixyctl bind "$NIC0" "$NIC1" "$NIC2" --user nobody --force
    start_forwarder "$NIC0" "$NIC2" --poll interrupt --mtu 9000 --ring-size 64
    host ping_from_0 10.0.0.12
    host long_frames_cross_from_0_to_2
    stop_forwarder
}

# Only the pool counts as locked, or the limit of 64 MiB would stop the forwarder.
forwards_on_a_gigabyte_page() {
    local pages=/sys/kernel/mm/hugepages/hugepages-1048576kB
    ixyctl doctor "$NIC0" | grep '1 of 1 GiB'
    start_forwarder "$NIC0" "$NIC2" --poll interrupt
    equal "$(<"$pages/free_hugepages")" 0
    host ping_from_0 10.0.0.12
    stop_forwarder
}

selftest_passes() {
    "${AS_USER[@]}" ixyctl selftest "$@" --frames 1500 --json | tee /tmp/selftest.json
    jq -e '.passed and .received == 1500' /tmp/selftest.json
}

library_tests_pass() {
    "${AS_USER[@]}" ixy-corec-tests --ignored --test-threads 1 vfio:: | tee /tmp/tests.log
    grep -q '^test result: ok. [1-9]' /tmp/tests.log
}

follows_the_link() {
    host toggle_cable 2
    start_forwarder "$NIC0" "$NIC2" --poll interrupt
    host toggle_cable 2
    host ping_from_0 10.0.0.12
    eventually 30 forwarder_said "$NIC2.*link.* up"
    : >/tmp/forwarder.log
    host toggle_cable 2
    eventually 30 forwarder_said "$NIC2.*link.* down"
    stop_forwarder
    host toggle_cable 2
}

linux_works_again() {
    ixyctl unbind "$NIC0"
    equal "$(driver_of "$NIC0")" "$LINUX_DRIVER"
    local interface
    interface=$(interface_of "$NIC0")
    ip address add 10.0.0.1/24 dev "$interface"
    ip link set "$interface" up
    nc -l -p 7 -e cat &
    wait_for_server 7
    host traffic_from_0 10.0.0.1
}

no_iommu() {
    local message="no IOMMU is active.*; turn on VT-d .*intel_iommu=on"
    forwarder_refuses "$NIC0: $message" "$NIC0"
    refused "$NIC0: $message" ixyctl bind "$NIC0"
    { ixyctl doctor || true; } | grep -E "^FAILED +iommu +$message"
}

ulimit -l 65536
case $PART in
narrow)
    host connect_hosts
    modprobe "$LINUX_DRIVER"
    check "ixyctl lists the cards" devices_are_listed
    check "cause and remedy: device not bound" \
        forwarder_refuses "$NIC0: bound to $LINUX_DRIVER, .*; run .ixyctl bind $NIC0" "$NIC0"
    check "an interface with an address is bound only by force" active_interface_is_kept
    check "cause and remedy: group not viable" group_not_viable
    check "cause and remedy: no permission" no_permission
    check "the doctor is content once its remedy is applied" doctor_follows_the_remedy
    check "cause and remedy: memlock too low" memlock_too_low
    check "the doctor is right in a user namespace" doctor_in_a_user_namespace
    check "cause and remedy: device in use" in_use
    check "cause and remedy: unsupported card" unsupported_card
    check_forwarding 39
    check "selftest, on a card's second port" selftest_passes "$NIC1"
    ;;
wide)
    host connect_hosts
    modprobe "$LINUX_DRIVER"
    # The first pool would take the page.
    if [[ -v HAS_GIGABYTE_PAGE ]]; then
        ixyctl bind "$NIC0" "$NIC1" "$NIC2" --user nobody
        check "a pool on a 1 GiB page" forwards_on_a_gigabyte_page
        echo 0 >/sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages
        ixyctl unbind "$NIC0" "$NIC1" "$NIC2"
    fi
    check "jumbo and tagged frames, on ports that $LINUX_DRIVER has just used" long_frames_after_linux
    check_forwarding 48
    check "selftest, with jumbo frames" selftest_passes "$NIC0" --mtu 9000
    check "shared mappings, reopening, function reset, a PCIe error and fork" library_tests_pass
    check "the forwarder starts again after kill -9 under load" survives_kill
    check "a link may be down at the start, and its changes are reported" follows_the_link
    check "an unbind request ends the forwarder, with every frame counted" yields_to_an_unbind_request
    ixyctl unbind "$NIC1"
    check "after ixyctl unbind, $LINUX_DRIVER works again" linux_works_again
    ;;
no_iommu)
    check "cause and remedy: no IOMMU" no_iommu
    ;;
esac
