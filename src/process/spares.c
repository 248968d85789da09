/* spares.c - the policy of dynamic process management */
#include "process/spares.h"

#include <assert.h>

static const struct strategy {
    usec_t first_delay, later_delay;
    int batch_size;
    bool keeps_connections; /* prefers victims that hold few server connections */
} strategies[] = {
    [STRATEGY_AGGRESSIVE] = {52 * SECOND, 4 * SECOND, MAX_RETIRED_AT_ONCE, false},
    [STRATEGY_GENTLE] = {120 * SECOND, 10 * SECOND, 3, true},
    [STRATEGY_LAZY] = {300 * SECOND, 20 * SECOND, 3, true},
};

/* A child that is starting counts as accepting, so that a shortage is made up only once. */
struct child_counts {
    int accepting;
    bool room;
    int spare_count;
    int spares[MAX_CHILDREN];
};

static void
count_children(const struct children *table, int working_set, unsigned capacity,
               struct child_counts *child_counts)
{
    for (int i = 0; i < table->count; i++) {
        const struct child_slot *slot = &table->slots[i];
        enum child_state state = slot->state;
        unsigned clients = slot->clients;

        if ((state != CHILD_ACCEPTING && state != CHILD_STARTING) || slot->surplus)
            continue;
        child_counts->room |= clients < capacity;
        if (++child_counts->accepting > working_set && clients == 0)
            child_counts->spares[child_counts->spare_count++] = i;
    }
}

int
spares_wanted(const struct children *table, const struct config *config, int working_set,
              unsigned capacity)
{
    struct child_counts child_counts = {0};
    int least = config->min_spare_children, most = config->max_spare_children;

    count_children(table, working_set, capacity, &child_counts);

    int wanted = MAX(working_set - child_counts.accepting, 0);
    if (child_counts.spare_count < least) /* a few extra, since more clients tend to follow */
        wanted += MIN(least + most / 4, most) - child_counts.spare_count;
    return wanted == 0 && !child_counts.room ? 1 : wanted;
}

/* Removes one spare from the census. Child 0 is never among them. */
static int
take_victim(const struct children *table, struct child_counts *child_counts, bool keeps_connections)
{
    int best = child_counts->spare_count - 1;

    assert(best >= 0);
    for (int i = best - 1; keeps_connections && i >= 0; i--)
        if (table->slots[child_counts->spares[i]].servers <
            table->slots[child_counts->spares[best]].servers)
            best = i;

    int victim = child_counts->spares[best];
    child_counts->spares[best] = child_counts->spares[--child_counts->spare_count];
    return victim;
}

int
spares_to_retire(const struct children *table, const struct config *config, int working_set,
                 struct surplus_clock *clock, usec_t now, int victims[MAX_RETIRED_AT_ONCE])
{
    const struct strategy *strategy = &strategies[config->process_management_strategy];
    usec_t delay = config->scale_down_delay ? config->scale_down_delay : strategy->first_delay;
    struct child_counts child_counts = {0};
    int count = 0;

    count_children(table, working_set, 0, &child_counts);
    if (child_counts.spare_count <= config->max_spare_children) {
        clock->next_retirement = 0;
        return 0;
    }
    if (!clock->next_retirement || clock->next_retirement > now + delay)
        clock->next_retirement = now + delay;
    if (now < clock->next_retirement)
        return 0;
    clock->next_retirement = now + MIN(strategy->later_delay, delay);
    while (count < strategy->batch_size && child_counts.spare_count > config->max_spare_children)
        victims[count++] = take_victim(table, &child_counts, strategy->keeps_connections);
    return count;
}
