/* Monotonic time, in nanoseconds. */
#include <errno.h>
#include <time.h>

#include "agent.h"

int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

void sleep_until(int64_t time)
{
	struct timespec until = { time / SECOND, time % SECOND };

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
		;
}

void sleep_for(int64_t duration)
{
	if (duration > 0)
		sleep_until(now() + duration);
}
