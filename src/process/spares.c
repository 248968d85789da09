/* spares.c - the policy of dynamic process management */
#include "process/spares.h"

#include <assert.h>

static const struct strategy {
    usec_t first_cut, later_cuts;
    int cut_size;
    bool keeps_connections; /* prefers victims that hold few server connections */
} strategies[] = {
    [STRATEGY_AGGRESSIVE] = {52 * SECOND, 4 * SECOND, LARGEST_CUT, false},
    [STRATEGY_GENTLE] = {120 * SECOND, 10 * SECOND, 3, true},
    [STRATEGY_LAZY] = {300 * SECOND, 20 * SECOND, 3, true},
};

/* A child that is starting counts as accepting, so that a shortage is made up only once. */
struct census {
    int accepting;
    bool room;
    int spare_count;
    int spares[MAX_CHILDREN];
};

static void
take_census(const struct children *table, int working_set, unsigned capacity, struct census *census)
{
    for (int i = 0; i < table->count; i++) {
        const struct child_slot *slot = &table->slots[i];
        enum child_state state = slot->state;
        unsigned clients = slot->clients;

        if ((state != CHILD_ACCEPTING && state != CHILD_STARTING) || slot->surplus)
            continue;
        census->room |= clients < capacity;
        if (++census->accepting > working_set && clients == 0)
            census->spares[census->spare_count++] = i;
    }
}

int
spares_wanted(const struct children *table, const struct config *config, int working_set,
              unsigned capacity)
{
    struct census census = {0};
    int least = config->min_spare_children, most = config->max_spare_children;

    take_census(table, working_set, capacity, &census);

    int wanted = MAX(working_set - census.accepting, 0);
    if (census.spare_count < least) /* a few extra, since more clients tend to follow */
        wanted += MIN(least + most / 4, most) - census.spare_count;
    return wanted == 0 && !census.room ? 1 : wanted;
}

/* Removes one spare from the census. Child 0 is never among them. */
static int
take_victim(const struct children *table, struct census *census, bool keeps_connections)
{
    int best = census->spare_count - 1;

    assert(best >= 0);
    for (int i = best - 1; keeps_connections && i >= 0; i--)
        if (table->slots[census->spares[i]].servers < table->slots[census->spares[best]].servers)
            best = i;

    int victim = census->spares[best];
    census->spares[best] = census->spares[--census->spare_count];
    return victim;
}

int
spares_to_retire(const struct children *table, const struct config *config, int working_set,
                 struct surplus_clock *clock, usec_t now, int victims[LARGEST_CUT])
{
    const struct strategy *strategy = &strategies[config->process_management_strategy];
    usec_t delay = config->scale_down_delay ? config->scale_down_delay : strategy->first_cut;
    struct census census = {0};
    int count = 0;

    take_census(table, working_set, 0, &census);
    if (census.spare_count <= config->max_spare_children) {
        clock->next_cut = 0;
        return 0;
    }
    if (!clock->next_cut || clock->next_cut > now + delay)
        clock->next_cut = now + delay;
    if (now < clock->next_cut)
        return 0;
    clock->next_cut = now + MIN(strategy->later_cuts, delay);
    while (count < strategy->cut_size && census.spare_count > config->max_spare_children)
        victims[count++] = take_victim(table, &census, strategy->keeps_connections);
    return count;
}
