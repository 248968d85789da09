/* children.c - the table of children */
#include "shared/children.h"

#include "shared/regions.h"

struct children *children;

void
children_create(int count)
{
    children =
        region_create(REGION_CHILDREN, sizeof *children + (size_t)count * sizeof *children->slots);
    children->count = count;
    children->turn = TURN_NOBODY;
}

struct emptiest {
    int child;
    unsigned clients;
};

static void
consider(struct emptiest *best, int child, unsigned clients)
{
    if (best->child == TURN_NOBODY || clients < best->clients)
        *best = (struct emptiest){child, clients};
}

/* In the working set the emptiest; beyond it the first with room, so that spares stay empty. */
static int
pick_with_room(const struct children *table, const struct placement *placement)
{
    struct emptiest best = {.child = TURN_NOBODY}, incumbent = {.child = TURN_NOBODY};
    int rank = 0;

    for (int i = 0; i < table->count; i++) {
        const struct child_slot *slot = &table->slots[i];
        unsigned clients = slot->clients;

        if (rank >= placement->working_set && best.child != TURN_NOBODY)
            break;
        if (slot->state != CHILD_ACCEPTING || slot->stalled)
            continue;
        rank++;
        if (clients >= placement->capacity)
            continue;
        consider(&best, i, clients);
        if (i == placement->incumbent)
            consider(&incumbent, i, clients);
    }
    if (incumbent.child != TURN_NOBODY && incumbent.clients <= best.clients + placement->slack)
        return incumbent.child;
    return best.child;
}

static int
pick_regardless(const struct children *table, const struct placement *placement)
{
    struct emptiest accepting = {.child = TURN_NOBODY}, draining = {.child = TURN_NOBODY};

    for (int i = 0; i < table->count; i++) {
        const struct child_slot *slot = &table->slots[i];
        enum child_state state = slot->state;

        if (state != CHILD_ACCEPTING && state != CHILD_DRAINING) {
            if (placement->can_wait)
                return TURN_NOBODY;
        } else if (!slot->stalled) {
            consider(state == CHILD_ACCEPTING ? &accepting : &draining, i, slot->clients);
        }
    }
    return accepting.child != TURN_NOBODY ? accepting.child : draining.child;
}

int
children_pick(const struct children *table, const struct placement *placement)
{
    int child = pick_with_room(table, placement);

    return child != TURN_NOBODY ? child : pick_regardless(table, placement);
}

void
children_ring(int child)
{
    pid_t pid = children->slots[child].pid;

    if (pid > 0)
        kill(pid, BELL_SIGNAL);
}

bool
children_pass_turn(int from, int to)
{
    if (from == to || from == TURN_CLOSED ||
        !atomic_compare_exchange_strong(&children->turn, &from, to))
        return false;
    if (to >= 0)
        children_ring(to);
    return true;
}

bool
children_serving(int child)
{
    enum child_state state = children->slots[child].state;

    return state == CHILD_ACCEPTING || state == CHILD_DRAINING;
}

unsigned
children_in_state(enum child_state state)
{
    unsigned count = 0;

    for (int i = 0; i < children->count; i++)
        count += children->slots[i].state == state;
    return count;
}

unsigned
children_total_clients(void)
{
    unsigned count = 0;

    for (int i = 0; i < children->count; i++)
        count += children->slots[i].clients;
    return count;
}

uint32_t
children_give_order(void)
{
    uint32_t order = ++children->orders;

    for (int i = 0; i < children->count; i++)
        children_ring(i);
    return order;
}

int
children_straggler(uint32_t order)
{
    for (int i = 0; i < children->count; i++)
        if (children_serving(i) && (int32_t)(children->slots[i].obeyed - order) < 0)
            return i;
    return -1;
}
