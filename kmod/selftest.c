// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Checks a loaded hr_sleep module: selftest NAME, with a name from tests[]. */

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "hr_sleep.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define MILLISECOND 1000000UL

#define EXPECT(condition)						\
	do {								\
		if (!(condition))					\
			err(1, "line %d: not %s", __LINE__, #condition);\
	} while (0)

static int device;

static uint64_t now(clockid_t clock)
{
	struct timespec time;

	EXPECT(!clock_gettime(clock, &time));
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

/* Returns how long the sleep took. */
static uint64_t sleep_checked(unsigned long nanoseconds)
{
	uint64_t start = now(CLOCK_MONOTONIC), slept;

	EXPECT(!ioctl(device, HR_SLEEP_IOC_SLEEP, nanoseconds));
	slept = now(CLOCK_MONOTONIC) - start;
	EXPECT(slept >= nanoseconds);
	return slept;
}

static void never_early(void)
{
	uint64_t cpu_before;

	sleep_checked(0);
	for (unsigned long length = 1; length <= MILLISECOND; length *= 10)
		for (int i = 0; i < 200; i++)
			sleep_checked(length);

	/* The longest sleep is allowed, and is not a spin. */
	cpu_before = now(CLOCK_THREAD_CPUTIME_ID);
	sleep_checked(HR_SLEEP_MAX_NS);
	EXPECT(now(CLOCK_THREAD_CPUTIME_ID) - cpu_before < HR_SLEEP_MAX_NS / 2);
}

static void no_slack(void)
{
	int prompt = 0;

	/* With this slack, nanosleep would wait for the next unrelated timer. */
	EXPECT(!prctl(PR_SET_TIMERSLACK, 1000 * MILLISECOND));
	for (int i = 0; i < 20; i++)
		prompt += sleep_checked(10000) < 100 * MILLISECOND;
	EXPECT(prompt >= 15);
}

static void do_nothing(int signal)
{
	(void)signal;
}

static void signals(void)
{
	struct sigaction action = {
		.sa_handler = do_nothing,
		.sa_flags = SA_RESTART,
	};
	struct itimerval often = { { 0, 10000 }, { 0, 10000 } };
	sigset_t alarm;
	pid_t child;
	int status;

	EXPECT(!sigaction(SIGALRM, &action, NULL));
	EXPECT(!setitimer(ITIMER_REAL, &often, NULL));
	EXPECT(ioctl(device, HR_SLEEP_IOC_SLEEP, HR_SLEEP_MAX_NS) == -1);
	EXPECT(errno == EINTR);

	/* A blocked signal does not end the sleep. */
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	EXPECT(!sigprocmask(SIG_BLOCK, &alarm, NULL));
	sleep_checked(100 * MILLISECOND);

	child = fork();
	EXPECT(child >= 0);
	while (!child)
		sleep_checked(HR_SLEEP_MAX_NS);
	sleep_checked(100 * MILLISECOND);
	EXPECT(!kill(child, SIGKILL));
	EXPECT(waitpid(child, &status, 0) == child);
	EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void bad_arguments(void)
{
	const unsigned long lengths[] = {
		HR_SLEEP_MAX_NS + 1, LONG_MAX, LONG_MAX + 1UL, ULONG_MAX,
	};
	char byte = 0;

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		EXPECT(ioctl(device, HR_SLEEP_IOC_SLEEP, lengths[i]) == -1);
		EXPECT(errno == EINVAL);
	}
	EXPECT(ioctl(device, HR_SLEEP_IOC_SLEEP + 1, 1UL) == -1);
	EXPECT(errno == ENOTTY);
	EXPECT(read(device, &byte, 1) == -1 && errno == EINVAL);
	EXPECT(write(device, &byte, 1) == -1 && errno == EINVAL);
}

static void *sleep_at_random(void *seed)
{
	for (int i = 0; i < 100; i++)
		sleep_checked(rand_r(seed) % (2 * MILLISECOND));
	return NULL;
}

static void many_callers(void)
{
	pthread_t threads[64];
	unsigned int seeds[ARRAY_SIZE(threads)];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		seeds[i] = i;
		errno = pthread_create(&threads[i], NULL, sleep_at_random,
				       &seeds[i]);
		EXPECT(!errno);
	}
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		EXPECT(!pthread_join(threads[i], NULL));
}

static void until_killed(void)
{
	for (;;)
		sleep_checked(HR_SLEEP_MAX_NS);
}

static const struct {
	const char *name;
	void (*run)(void);
} tests[] = {
	{ "never-early", never_early },
	{ "no-slack", no_slack },
	{ "signals", signals },
	{ "bad-arguments", bad_arguments },
	{ "many-callers", many_callers },
	{ "until-killed", until_killed },
};

int main(int argc, char **argv)
{
	device = open("/dev/" HR_SLEEP_NAME, O_RDWR);
	if (device < 0)
		err(1, "/dev/" HR_SLEEP_NAME);

	for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(tests); i++) {
		if (!strcmp(argv[1], tests[i].name)) {
			tests[i].run();
			return 0;
		}
	}
	errx(2, "give the name of one test");
}
