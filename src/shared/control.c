/* control.c - the supervisor's pid and the count of dropped log records */
#include "shared/control.h"

#include <stdatomic.h>
#include <unistd.h>

#include "shared/segment.h"

static pid_t supervisor;
static _Atomic uint64_t *dropped_records;

void
control_create(void)
{
    supervisor = getpid();
    dropped_records = shared_alloc(sizeof *dropped_records);
}

pid_t
control_supervisor(void)
{
    return supervisor;
}

void
control_signal(int signal)
{
    if (supervisor > 0)
        kill(supervisor, signal);
}

void
control_rotate_log(void)
{
    control_signal(ROTATE_SIGNAL);
}

uint64_t
control_dropped_records(void)
{
    return *dropped_records;
}

void
control_count_dropped_record(void)
{
    ++*dropped_records;
}
