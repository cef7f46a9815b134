# shellcheck shell=bash
# The first process of a boot's namespaces. Its arguments are pairs of a name and a path to share.
set -euo pipefail

mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /run
mkdir -p /run/lab/tools
while (($#)); do
    if [[ -d $2 ]]; then mkdir "/run/lab/$1"; else touch "/run/lab/$1"; fi
    mount --bind "$2" "/run/lab/$1"
    shift 2
done
ln -s busybox /run/lab/tools/nc

# Without IPv6 an interface is silent until it is used, so that counts can be compared exactly.
if [[ -d /proc/sys/net/ipv6 ]]; then
    echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
fi
ip link set lo up

echo ready
read -r _ || true
