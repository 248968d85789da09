/* slot_tally.c - this process's count of the slots of each pool and node */
#include <string.h>

#include "shared/slots.h"

static struct {
    uint64_t version;
    int pool_count;
    struct {
        int slots, closing;
    } on_node[MAX_NODES];
    uint16_t pools[MAX_POOLS];
    struct pool_tally of_pool[MAX_POOLS];
} tally;

/* The version is read first, so a change during the count only costs another. */
static void
refresh(void)
{
    uint64_t version = slots_version();

    if (tally.version == version)
        return;
    tally.version = version;
    while (tally.pool_count > 0)
        tally.of_pool[tally.pools[--tally.pool_count]] = (struct pool_tally){0};
    memset(tally.on_node, 0, sizeof tally.on_node);
    for (int i = server_slot_count() - 1; i >= 0; i--) {
        if (!slot_is_counted(i))
            continue;

        const struct server_slot *slot = server_slot(i);
        uint16_t pool = slot->pool;
        bool closing = slot->closing;

        if (tally.of_pool[pool].slots++ == 0)
            tally.pools[tally.pool_count++] = pool;
        tally.of_pool[pool].pinned += slot->pinned && !closing;
        tally.of_pool[pool].closing += closing;
        tally.of_pool[pool].yielded += slot->yielded;
        tally.on_node[slot->node].slots++;
        tally.on_node[slot->node].closing += closing;
    }
}

struct pool_tally
slots_of_pool(int pool)
{
    refresh();
    return tally.of_pool[pool];
}

int
slots_in_pool(int pool)
{
    return slots_of_pool(pool).slots;
}

int
slots_on_node(int node)
{
    refresh();
    return tally.on_node[node].slots;
}

int
slots_staying_on_node(int node)
{
    refresh();
    return tally.on_node[node].slots - tally.on_node[node].closing;
}

void
slots_each_pool(enum bound bound, uint64_t scope,
                void (*visit)(void *context, int pool, struct pool_tally), void *context)
{
    refresh();
    for (int i = 0; i < tally.pool_count; i++)
        if (shared_pool(tally.pools[i])->scopes[bound] == scope)
            visit(context, tally.pools[i], tally.of_pool[tally.pools[i]]);
}

struct summary {
    int sum, closing, most;
};

static void
summarize(void *context, int pool, struct pool_tally of_pool)
{
    struct summary *summary = context;

    (void)pool;
    summary->sum += of_pool.slots;
    summary->closing += of_pool.closing;
    summary->most = MAX(summary->most, of_pool.slots - of_pool.yielded);
}

int
slots_within(enum bound bound, uint64_t scope)
{
    struct summary summary = {0};

    slots_each_pool(bound, scope, summarize, &summary);
    return summary.sum;
}

int
slots_staying_within(enum bound bound, uint64_t scope)
{
    struct summary summary = {0};

    slots_each_pool(bound, scope, summarize, &summary);
    return summary.sum - summary.closing;
}

int
slots_most_within(enum bound bound, uint64_t scope)
{
    struct summary summary = {0};

    slots_each_pool(bound, scope, summarize, &summary);
    return summary.most;
}
