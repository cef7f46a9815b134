# shellcheck shell=bash
# The hr_sleep module keeps the promises of its header.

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

check "the module loads" load
check "no sleep ends early" "$selftest" never-early
check "timer slack is ignored" "$selftest" no-slack
check "signals end a sleep" "$selftest" signals
check "bad arguments are refused" "$selftest" bad-arguments
check "64 threads sleep at once" "$selftest" many-callers
check "a sleeper keeps the module loaded" stays_while_in_use
check "the module unloads and loads again" reloads
check "the module unloads" rmmod hr_sleep
