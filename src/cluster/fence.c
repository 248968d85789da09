/* fence.c - children's demand for fences, and who is to be woken */
#include "cluster/fence.h"

#include "shared/children.h"
#include "shared/regions.h"
#include "shared/slots.h"

static struct {
    struct shared_demand {
        _Atomic usec_t horizon, until;
        _Atomic bool announced; /* the monitor has a wake-up that it has yet to act on */
    } demands[MAX_CLUSTERS];
    struct child_set subscribers;
} * shared;

void
fences_create(void)
{
    shared = region_create(REGION_FENCES, sizeof *shared);
}

static void
raise_to(_Atomic usec_t *moment, usec_t when)
{
    usec_t seen = *moment;

    while (seen < when && !atomic_compare_exchange_weak(moment, &seen, when))
        continue;
}

void
fence_request(const struct cluster *cluster, struct fence_demand demand)
{
    struct shared_demand *d = &shared->demands[cluster_id(cluster)];

    raise_to(&d->horizon, demand.horizon);
    raise_to(&d->until, demand.until);
    if (!atomic_exchange(&d->announced, true))
        cluster_wake_monitor();
}

void
fence_subscribe(int child)
{
    shared->subscribers.words[child / 64] |= 1ULL << child % 64;
}

struct fence_demand
fence_take_demand(const struct cluster *cluster)
{
    struct shared_demand *d = &shared->demands[cluster_id(cluster)];

    d->announced = false;
    return (struct fence_demand){d->horizon, d->until};
}

void
fence_wake_subscribers(void)
{
    for (int child = NO_CHILD; (child = child_set_next(&shared->subscribers, child)) != NO_CHILD;) {
        shared->subscribers.words[child / 64] &= ~(1ULL << child % 64);
        children_wake(child);
    }
}
