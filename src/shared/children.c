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
    children->acceptor = ACCEPTOR_NONE;
}

struct emptiest {
    int child;
    unsigned clients;
};

static void
consider(struct emptiest *best, int child, unsigned clients)
{
    if (best->child == ACCEPTOR_NONE || clients < best->clients)
        *best = (struct emptiest){child, clients};
}

/* In the working set the emptiest; beyond it the first with room, so that spares stay empty. */
static int
pick_with_room(const struct children *table, const struct placement *placement)
{
    struct emptiest best = {.child = ACCEPTOR_NONE}, current = {.child = ACCEPTOR_NONE};
    int rank = 0;

    for (int i = 0; i < table->count; i++) {
        const struct child_slot *slot = &table->slots[i];
        unsigned clients = slot->clients;

        if (rank >= placement->working_set && best.child != ACCEPTOR_NONE)
            break;
        if (slot->state != CHILD_ACCEPTING || slot->stalled)
            continue;
        rank++;
        if (clients >= placement->capacity)
            continue;
        consider(&best, i, clients);
        if (i == placement->current)
            consider(&current, i, clients);
    }
    if (current.child != ACCEPTOR_NONE && current.clients <= best.clients + placement->slack)
        return current.child;
    return best.child;
}

static int
pick_regardless(const struct children *table, const struct placement *placement)
{
    struct emptiest accepting = {.child = ACCEPTOR_NONE}, draining = {.child = ACCEPTOR_NONE};

    for (int i = 0; i < table->count; i++) {
        const struct child_slot *slot = &table->slots[i];
        enum child_state state = slot->state;

        if (state != CHILD_ACCEPTING && state != CHILD_DRAINING) {
            if (placement->can_wait)
                return ACCEPTOR_NONE;
        } else if (!slot->stalled) {
            consider(state == CHILD_ACCEPTING ? &accepting : &draining, i, slot->clients);
        }
    }
    return accepting.child != ACCEPTOR_NONE ? accepting.child : draining.child;
}

int
children_pick(const struct children *table, const struct placement *placement)
{
    int child = pick_with_room(table, placement);

    return child != ACCEPTOR_NONE ? child : pick_regardless(table, placement);
}

void
children_wake(int child)
{
    pid_t pid = children->slots[child].pid;

    if (pid > 0)
        kill(pid, WAKE_SIGNAL);
}

bool
children_move_acceptor(int from, int to)
{
    if (from == to || from == ACCEPTOR_CLOSED ||
        !atomic_compare_exchange_strong(&children->acceptor, &from, to))
        return false;
    if (to >= 0)
        children_wake(to);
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
children_signal_control(void)
{
    uint32_t version = ++children->control_version;

    for (int i = 0; i < children->count; i++)
        children_wake(i);
    return version;
}

int
children_control_pending(uint32_t version)
{
    for (int i = 0; i < children->count; i++)
        if (children_serving(i) && (int32_t)(children->slots[i].control_applied - version) < 0)
            return i;
    return -1;
}
