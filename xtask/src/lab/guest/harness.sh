# shellcheck shell=bash
# Runs a scenario's script in the guest, and gives it the functions below.
#
# The second serial port leads to boot.rs, which takes lines of the form `VERB TEXT`.
# The examples come last, since one of them is called `echo`.
export PATH=/run/lab/bin:/run/lab/tools:/usr/sbin:/usr/bin:/sbin:/bin:/run/lab/bin/examples
export OUT=/run/lab/out
exec 9<>/dev/ttyS1 >>"$OUT/script.log" 2>&1 </dev/null
stty raw -echo <&9

# check NAME COMMAND...: runs the command or function in a subshell that ends at the first
# failure, and reports the result. The script goes on either way.
check() {
    local name=$1 status
    shift
    set +e
    trap - ERR
    (
        stop_at_failure
        "$@"
    ) >/tmp/check.log 2>&1
    status=$?
    stop_at_failure
    cp /tmp/check.log "$OUT/check.log"
    if ((status == 0)); then ask pass "$name"; else ask fail "$name"; fi
}

# host COMMAND...: runs the command or function outside, where the TAP ends of the wires are, and
# passes on its output and status. One call at a time; what it leaves running ends with the boot.
host() {
    local status=0
    {
        declare -f
        echo stop_at_failure
        printf '%q ' "$@"
    } >/tmp/host.sh
    cp /tmp/host.sh "$OUT/host.sh"
    ask host "$1" || status=$?
    cat "$OUT/host.log"
    return "$status"
}

# eventually SECONDS COMMAND...: repeats the command until it succeeds.
eventually() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || fail "never succeeded: $*" || return
        sleep 0.1
    done
}

# wait_for_server PORT [COMMAND...]: for TCP. The command, such as `ip netns exec`, says where.
wait_for_server() {
    eventually 30 listens "$@"
}

listens() {
    [[ -n $("${@:2}" ss -Hltn "sport = $1") ]]
}

# equal ACTUAL EXPECTED
equal() {
    [[ $1 == "$2" ]] || fail "got '$1', expected '$2'"
}

# fail REASON
fail() {
    echo "$1" >&2
    return 1
}

# interface_of ADDRESS: prints the name that Linux's driver has given to a PCI function.
interface_of() {
    ls "/sys/bus/pci/devices/$1/net"
}

ask() {
    local status
    echo "$*" >&9
    read -r status <&9
    return "$status"
}

stop_at_failure() {
    set -eEuo pipefail
    shopt -s inherit_errexit
    trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: status $? from $BASH_COMMAND" >&2' ERR
}

echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
ip link set lo up
dmesg --read-clear >"$OUT/boot.log"
(
    stop_at_failure
    set -a
    # shellcheck source=/dev/null
    source "$OUT/variables.sh"
    set +a
    # shellcheck source=/dev/null
    source "/run/lab/src/xtask/src/lab/scenarios/$SCRIPT"
)
status=$?
dmesg --raw >"$OUT/kernel.log"
ask end "$status"
