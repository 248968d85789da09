/* activity.c - the clients' cards */
#include "shared/activity.h"

#include <string.h>

#include "shared/clients.h"
#include "shared/segment.h"
#include "shared/slots.h"

#define READ_ATTEMPTS 100

static struct card *cards;
static struct {
    _Atomic uint64_t last_serial;
    struct loan_record loans[MAX_SERVER_SLOTS];
} * shared;

void
activity_create(int entries)
{
    cards = shared_alloc((size_t)entries * sizeof *cards);
    shared = shared_alloc(sizeof *shared);
}

struct card *
activity_card(int entry)
{
    return &cards[entry];
}

struct loan_record *
activity_loans(int slot)
{
    return &shared->loans[slot];
}

uint64_t
activity_new_serial(void)
{
    return ++shared->last_serial;
}

void
activity_clear(int entry)
{
    struct card *card = &cards[entry];

    card_begin(card);
    card->identity.serial = 0;
    card->statement[0] = '\0';
    card_end(card);
}

static bool
copy_card(const struct card *card, struct sighting *seen)
{
    uint32_t version = atomic_load_explicit(&card->version, memory_order_acquire);

    seen->identity = card->identity;
    seen->activity = card->activity;
    memcpy(seen->statement, card->statement, sizeof seen->statement);
    atomic_thread_fence(memory_order_acquire);
    return version % 2 == 0 &&
           version == atomic_load_explicit(&card->version, memory_order_relaxed);
}

bool
activity_read(int entry, struct sighting *seen)
{
    struct identity *id = &seen->identity;
    int attempts = READ_ATTEMPTS;

    seen->entry = entry;
    seen->child = (int)client_entry(entry)->holder - 1;
    if (seen->child == NO_CHILD)
        return false;
    seen->pid = client_entry(entry)->pid;
    while (attempts > 0 && !copy_card(&cards[entry], seen))
        attempts--;
    if (attempts == 0) {
        seen->activity.state = ACTIVITY_ACTIVE;
        seen->statement[0] = '\0';
        id->database[NAME_SIZE - 1] = id->user[NAME_SIZE - 1] = '\0';
        id->application[NAME_SIZE - 1] = id->host[NAME_SIZE - 1] = '\0';
    }
    return id->serial != 0;
}

bool
activity_next(struct sighting *seen)
{
    for (int entry = seen->entry + 1; entry < client_entries_used(); entry++)
        if (activity_read(entry, seen))
            return true;
    return false;
}

const char *
activity_state_name(enum activity_state state)
{
    static const char *const names[ACTIVITY_STATE_COUNT] = {
        [ACTIVITY_LOGIN] = "login",
        [ACTIVITY_IDLE] = "idle",
        [ACTIVITY_IN_TRANSACTION] = "idle in transaction",
        [ACTIVITY_ACTIVE] = "active",
        [ACTIVITY_WAITING] = "waiting",
        [ACTIVITY_HELD] = "paused",
        [ACTIVITY_REPLICATION] = "replication",
    };

    return names[state];
}
