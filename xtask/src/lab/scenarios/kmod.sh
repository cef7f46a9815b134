# shellcheck shell=bash
# The hr_sleep module keeps the promises of its header, and the forwarder sleeps through it.

selftest=$OUT/kmod/selftest

load() {
    insmod "$OUT/kmod/hr_sleep.ko"
    test -c /dev/hr_sleep
}

is_in_use() {
    (($(</sys/module/hr_sleep/refcnt) > 0))
}

stays_while_in_use() {
    "$selftest" until-killed &
    local sleeper=$!
    eventually 30 is_in_use
    if rmmod hr_sleep; then fail "unloaded under a sleeper"; fi
    kill "$sleeper"
    wait "$sleeper" || equal $? 143
}

reloads() {
    for _ in 1 2 3; do
        rmmod hr_sleep
        test ! -e /dev/hr_sleep
        load
    done
    "$selftest" signals
}

# On the host: sends bursts of datagrams, and succeeds if the forwarder sends them back meanwhile.
bursts_come_back() {
    local received=/sys/class/net/tap0/statistics/rx_packets before
    ip address replace 10.0.0.10/24 dev tap0
    ip neighbour replace 10.0.0.11 lladdr 02:00:00:00:00:11 dev tap0
    before=$(<$received)
    for _ in {1..20}; do
        for _ in {1..5}; do echo >/dev/udp/10.0.0.11/9; done
        sleep 0.03
    done
    ((before > 0 && $(<$received) >= before + 50))
}

forwarder_sleeps_in_it() {
    ixyctl bind "$NIC0"
    forwarder "$NIC0" --poll metronome --vacation 500 --workers 3 --duration 120 --json \
        >/tmp/report.json &
    local forwarder=$!
    host eventually 60 bursts_come_back
    # Each worker has the device open.
    equal "$(</sys/module/hr_sleep/refcnt)" 3
    kill "$forwarder"
    wait "$forwarder"
    cat /tmp/report.json
    jq -e '.metronome.sleeper == "hr_sleep" and .metronome.parks > 0
        and ([.workers[].sleeps] | add) >= .metronome.parks + 5' /tmp/report.json
}

# The guest has no udev, so the device is root's alone.
closed_device_is_an_error() {
    if setpriv --reuid=nobody forwarder emu:82599 --poll metronome --duration 30 2>/tmp/error; then
        fail "it ran without its sleeper"
    fi
    grep "^error: .*cannot open /dev/hr_sleep: Permission denied.*udev rule" /tmp/error
}

doctor_sees_it() {
    { ixyctl doctor || true; } | grep 'hr_sleep: a sleep of'
}

check "the module loads" load
check "no sleep ends early" "$selftest" never-early
check "timer slack is ignored" "$selftest" no-slack
check "signals end a sleep" "$selftest" signals
check "bad arguments are refused" "$selftest" bad-arguments
check "64 threads sleep at once" "$selftest" many-callers
check "a sleeper keeps the module loaded" stays_while_in_use
check "the module unloads and loads again" reloads
check "the forwarder sleeps through it over VFIO" forwarder_sleeps_in_it
check "a device that cannot be opened is an error" closed_device_is_an_error
check "ixyctl doctor measures it" doctor_sees_it
check "the module unloads" rmmod hr_sleep
