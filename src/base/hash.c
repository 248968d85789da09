/* hash.c - the hash behind every table */
#include "base/hash.h"

#include <openssl/rand.h>
#include <stdlib.h>
#include <xxhash.h>

static uint64_t seed;
static uint64_t mask = UINT64_MAX;

void
hash_init(void)
{
    if (RAND_bytes((unsigned char *)&seed, sizeof seed) != 1)
        abort();
    mask = getenv("PGPROXY_TEST_WEAK_HASH") ? 0 : UINT64_MAX;
}

uint64_t
hash_bytes(const void *bytes, size_t len)
{
    return XXH3_64bits_withSeed(bytes, len, seed) & mask;
}
