// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A short, precise sleep, after hr_sleep() of Metronome (Faltelli et al.,
 * CoNEXT 2020): the length comes in a register, the timer has no slack, and
 * nothing is copied or allocated. Callers share no state.
 */

#include <linux/fs.h>
#include <linux/hrtimer.h>
#include <linux/ktime.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/signal.h>

#include "hr_sleep.h"

static long hr_sleep_until(ktime_t deadline)
{
	/* Any wake-up ends the wait, so repeat it until the timer has fired. */
	while (!signal_pending(current)) {
		set_current_state(TASK_INTERRUPTIBLE);
		/* This keeps its hrtimer on our stack; 0 is the slack. */
		if (!schedule_hrtimeout_range(&deadline, 0, HRTIMER_MODE_ABS))
			return 0;
	}

	/* Not -ERESTARTSYS: a restart would sleep the whole time again. */
	return -EINTR;
}

static long hr_sleep_ioctl(struct file *file, unsigned int cmd,
			   unsigned long nanoseconds)
{
	if (cmd != HR_SLEEP_IOC_SLEEP)
		return -ENOTTY;
	if (nanoseconds > HR_SLEEP_MAX_NS)
		return -EINVAL;
	if (!nanoseconds)
		return 0;

	return hr_sleep_until(ktime_add_ns(ktime_get(), nanoseconds));
}

static const struct file_operations hr_sleep_fops = {
	/* An open file pins the module, and a sleeper pins its file. */
	.owner = THIS_MODULE,
	.open = nonseekable_open,
	.unlocked_ioctl = hr_sleep_ioctl,
	/* The argument is not a pointer, so it needs no conversion. */
	.compat_ioctl = hr_sleep_ioctl,
};

static struct miscdevice hr_sleep_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = HR_SLEEP_NAME,
	.fops = &hr_sleep_fops,
};

module_misc_device(hr_sleep_device);

MODULE_DESCRIPTION("High-resolution sleep without timer slack");
MODULE_LICENSE("Dual MIT/GPL");
