/* clients.c - the logged-in clients of all children */
#include "shared/clients.h"

#include <openssl/crypto.h>

#include "shared/activity.h"
#include "shared/regions.h"

static struct client_entry *entries;
static _Atomic int *used;
static int entry_count;
static int cursor; /* where this process expects a free entry */

void
clients_create(int count)
{
    entry_count = count + ADMIN_ENTRIES;
    entries = region_create(REGION_CLIENTS, (size_t)entry_count * sizeof *entries);
    used = region_create(REGION_CLIENTS_USED, sizeof *used);
    activity_create(entry_count);
}

void
clients_reclaim(int child)
{
    for (int i = 0; i < *used; i++) {
        if (entries[i].holder == (uint32_t)child + 1)
            client_entry_free(i);
    }
}

static bool
try_take(int index, int child)
{
    uint32_t nobody = 0;
    int seen = *used;

    while (seen <= index && !atomic_compare_exchange_weak(used, &seen, index + 1))
        continue;
    return entries[index].holder == 0 &&
           atomic_compare_exchange_strong(&entries[index].holder, &nobody, (uint32_t)child + 1);
}

int
client_entry_take(int child, int spare)
{
    int usable = entry_count - spare;
    int start = MAX(cursor - spare, 0);

    for (int step = 0; step < usable; step++) {
        int index = spare + (start + step) % usable;

        if (try_take(index, child)) {
            cursor = index + 1;
            return index;
        }
    }
    return -1;
}

void
client_entry_free(int index)
{
    activity_clear(index);
    entries[index].pid = 0;
    entries[index].holder = 0;
    cursor = MIN(cursor, index);
}

struct client_entry *
client_entry(int index)
{
    return &entries[index];
}

int
client_entry_count(void)
{
    return entry_count;
}

int
client_entries_used(void)
{
    return *used;
}

unsigned
client_entries_held(void)
{
    unsigned count = 0;

    for (int i = 0; i < *used; i++)
        count += entries[i].holder != 0;
    return count;
}

int
client_entry_find(uint32_t pid, const uint8_t *key, size_t key_len)
{
    for (int i = 0; pid != 0 && i < *used; i++) {
        const struct client_entry *e = &entries[i];

        if (e->pid == pid && e->key_len == key_len && CRYPTO_memcmp(e->key, key, key_len) == 0)
            return i;
    }
    return -1;
}
