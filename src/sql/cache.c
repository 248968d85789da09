/* cache.c - facts by shape, bounded in bytes */
#include "sql/cache.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/hash.h"
#include "sql/facts_builder.h"

#define ENTRY_OVERHEAD 48 /* two allocations' headers and a share of the buckets */

struct entry {
    UT_hash_handle hh;
    TAILQ_ENTRY(entry) by_use;
    const struct sql_facts *facts;
    size_t size;
    char key[];
};

static struct entry *table;
static TAILQ_HEAD(, entry) oldest_first = TAILQ_HEAD_INITIALIZER(oldest_first);
static struct sql_cache_stats stats;
static size_t limit = (size_t)8 * 1024 * 1024;

static void
shrink_to(size_t bytes)
{
    while (table && stats.bytes > bytes) {
        struct entry *entry = TAILQ_FIRST(&oldest_first);

        TAILQ_REMOVE(&oldest_first, entry, by_use);
        HASH_DEL(table, entry);
        stats.bytes -= entry->size;
        stats.entries--;
        sql_facts_unref(entry->facts);
        free(entry);
    }
}

const struct sql_facts *
cache_find(const char *key, size_t len)
{
    struct entry *entry;

    HASH_FIND(hh, table, key, len, entry);
    if (!entry) {
        stats.misses++;
        return NULL;
    }
    TAILQ_REMOVE(&oldest_first, entry, by_use);
    TAILQ_INSERT_TAIL(&oldest_first, entry, by_use);
    return sql_facts_ref(entry->facts);
}

void
cache_add(const char *key, size_t len, const struct sql_facts *facts)
{
    size_t size = sizeof(struct entry) + len + facts_size(facts) + ENTRY_OVERHEAD;

    if (size > limit)
        return;
    shrink_to(limit - size);

    struct entry *entry = xmalloc(sizeof *entry + len);
    memcpy(entry->key, key, len);
    entry->facts = sql_facts_ref(facts);
    entry->size = size;
    HASH_ADD_KEYPTR(hh, table, entry->key, len, entry);
    TAILQ_INSERT_TAIL(&oldest_first, entry, by_use);
    stats.bytes += size;
    stats.entries++;
}

void
sql_cache_limit(size_t bytes)
{
    limit = bytes;
    shrink_to(limit);
}

struct sql_cache_stats
sql_cache_stats(void)
{
    return stats;
}
