/* hash.h - uthash over a seeded hash. A hash only finds an entry; the key's bytes identify it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * Picks the seed; call once, before forking, so that all processes agree. With
 * PGPROXY_TEST_WEAK_HASH in the environment all keys collide, which must change no result.
 */
void hash_init(void);
uint64_t hash_bytes(const void *bytes, size_t len);

#define HASH_FUNCTION(key, len, out) ((out) = (unsigned)hash_bytes(key, len))
#include <uthash.h>
