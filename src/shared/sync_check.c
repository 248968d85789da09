/* sync_check.c - children's questions about synchronous standbys, and the monitor's answers */
#include "shared/sync_check.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "shared/regions.h"

/* A bit for each pid modulo 32,768. Of two pids that share one, both count as writers. */
#define WRITER_WORDS 512
#define ANSWER_BITS 2

/*
 * There is no lock. A later answer serves an earlier ticket as well as its own did, so a reader may
 * mix the two, and so may a monitor that is killed while it writes.
 */
static struct node_check {
    _Atomic uint64_t asked;
    _Atomic uint64_t answered; /* a ticket, above the enum sync_answer */
    _Atomic uint64_t writers[WRITER_WORDS];
} * nodes;

static int wakeup_fd = -1;

void
sync_check_create(void)
{
    nodes = region_create(REGION_SYNC_CHECKS, MAX_NODES * sizeof *nodes);
    wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wakeup_fd < 0) {
        log_at(LEVEL_FATAL, "could not create the monitor's eventfd: %s", strerror(errno));
        exit(EXIT_FAILURE);
    }
}

uint64_t
sync_check_ask(int node)
{
    uint64_t ticket = ++nodes[node].asked;

    eventfd_write(wakeup_fd, 1);
    return ticket;
}

enum sync_answer
sync_check_answer(int node, uint64_t ticket)
{
    uint64_t answered = nodes[node].answered;

    if (answered >> ANSWER_BITS < ticket)
        return SYNC_PENDING;
    return (enum sync_answer)(answered & ((1 << ANSWER_BITS) - 1));
}

bool
sync_check_has_written(int node, uint32_t pid)
{
    return nodes[node].writers[pid / 64 % WRITER_WORDS] >> pid % 64 & 1;
}

int
sync_check_wakeup_fd(void)
{
    return wakeup_fd;
}

void
sync_check_clear_wakeup(void)
{
    eventfd_read(wakeup_fd, &(eventfd_t){0});
}

uint64_t
sync_check_unanswered(int node)
{
    uint64_t asked = nodes[node].asked;

    return nodes[node].answered >> ANSWER_BITS < asked ? asked : 0;
}

void
sync_check_publish(int node, uint64_t ticket, enum sync_answer answer, const uint32_t *writers,
                   size_t count)
{
    if (answer == SYNC_ON) {
        uint64_t words[WRITER_WORDS] = {0};

        for (size_t i = 0; i < count; i++)
            words[writers[i] / 64 % WRITER_WORDS] |= 1ULL << writers[i] % 64;
        for (size_t i = 0; i < WRITER_WORDS; i++)
            nodes[node].writers[i] = words[i];
    }
    nodes[node].answered = ticket << ANSWER_BITS | answer;
}
