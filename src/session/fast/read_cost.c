/*
 * read_cost.c - how quick and small each shape of read has been
 *
 * A fixed table, by shape and database. A shape that loses its slot merely has to prove itself
 * again.
 */
#include <stdlib.h>

#include "session/fast/fast_path.h"

#define SLOTS 1024
#define PROOF_RUNS 3
#define COST_LIMIT (2 * MSEC)
#define SLOW_RUN (20 * MSEC)
#define FIRST_BAN (250 * MSEC)
#define LONGEST_BAN (32 * SECOND)

static struct read_cost {
    uint64_t shape, database;
    usec_t cost;
    unsigned good_runs;
    usec_t banned_until, ban;
} entries[SLOTS];

static struct read_cost *
entry_of(const struct client *c, uint64_t shape)
{
    uint64_t database = c->account->database->id;
    struct read_cost *p = &entries[(shape + database * 397) % SLOTS];

    if (p->shape != shape || p->database != database)
        *p = (struct read_cost){.shape = shape, .database = database};
    return p;
}

/*
 * With PGPROXY_TEST_QUICK_READS in the environment a run counts as a hundredth of its time, so that
 * tests can have reads batched on a machine too slow for that. It must change no result.
 */
static usec_t
as_counted(usec_t took)
{
    static int divisor;

    if (!divisor)
        divisor = getenv("PGPROXY_TEST_QUICK_READS") ? 100 : 1;
    return took / divisor;
}

void
read_cost_record(const struct client *c, uint64_t shape, usec_t took, size_t reply_bytes)
{
    struct read_cost *p = entry_of(c, shape);

    took = as_counted(took);
    if (reply_bytes > BATCHED_REPLY_LIMIT || took > SLOW_RUN) {
        p->good_runs = 0;
        return;
    }
    /* A busy machine makes every run look slow, so quick runs are believed sooner than slow ones.
     */
    if (p->good_runs == 0)
        p->cost = took;
    else
        p->cost += (took - p->cost) / (took < p->cost ? 2 : 16);
    p->good_runs += p->good_runs < PROOF_RUNS;
}

usec_t
read_cost_of(const struct client *c, uint64_t shape)
{
    const struct read_cost *p = entry_of(c, shape);
    bool fit =
        p->good_runs == PROOF_RUNS && p->cost <= COST_LIMIT && c->active_at >= p->banned_until;

    return fit ? MAX(p->cost, 1) : 0;
}

void
read_cost_ban(const struct client *c, uint64_t shape)
{
    struct read_cost *p = entry_of(c, shape);
    usec_t now = clock_now();

    if (now < p->banned_until)
        return;
    /* One lapse may be the machine's. One soon after the last ban is the statement's. */
    p->ban =
        p->ban && now - p->banned_until < 4 * p->ban ? MIN(p->ban * 2, LONGEST_BAN) : FIRST_BAN;
    p->banned_until = now + p->ban;
    p->good_runs = 0;
}
