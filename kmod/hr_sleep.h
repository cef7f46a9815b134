/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
#ifndef HR_SLEEP_H
#define HR_SLEEP_H

#include <linux/ioctl.h>

/* The device's name under /dev. */
#define HR_SLEEP_NAME "hr_sleep"

/* The longest sleep. It fits the argument of a 32-bit caller. */
#define HR_SLEEP_MAX_NS 1000000000UL

/*
 * ioctl(fd, HR_SLEEP_IOC_SLEEP, (unsigned long)nanoseconds)
 *
 * Returns 0 once that time has passed on CLOCK_MONOTONIC, and never sooner.
 * Fails with EINTR if a signal comes first, and with EINVAL above
 * HR_SLEEP_MAX_NS. Any number of threads may share one descriptor.
 */
#define HR_SLEEP_IOC_SLEEP _IO(0xE6, 1)

#endif /* HR_SLEEP_H */
