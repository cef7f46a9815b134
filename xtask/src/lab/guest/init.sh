#!/busybox sh
# shellcheck shell=dash
# The guest's first process: makes the host's root its own, read-only, and runs the harness there.
set -e

/busybox mkdir -p /bin /sbin /proc /host /stage
/busybox mount -t proc proc /proc
export PATH=/bin
while read -r module; do
    insmod "/$module"
done </modules

share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$share,ro,cache=loose" root /host

# The lab's files are under the host's /run, which the guest needs to be writable.
mount -t tmpfs tmpfs /stage
mkdir /stage/lab
mount --bind /host/run/lab /stage/lab
mount --move /stage /host/run
mount -t 9p -o "$share" out /host/run/lab/out
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs tmpfs /host/tmp
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr

# Modules come from the guest kernel's tree, also when the kernel itself asks for one.
export MODPROBE_OPTIONS='-C /dev/null -d /run/lab/kernel'
cat >/sbin/modprobe <<END
#!/busybox sh
exec chroot /host /sbin/modprobe $MODPROBE_OPTIONS "\$@"
END
chmod +x /sbin/modprobe

chroot /host /bin/bash /run/lab/src/xtask/src/lab/guest/harness.sh || true
poweroff -f
