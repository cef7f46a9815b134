# shellcheck shell=bash
# The lab itself works.

host_answers() {
    equal "$(host ls /sys/class/net)" lo
    host ping -c 1 127.0.0.1
}

check "modules load" modprobe -a vfio-pci ixgbe i40e
check "the IOMMU is on" test -d /sys/kernel/iommu_groups/0
check "the host answers" host_answers
