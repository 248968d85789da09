/* cache.h - facts by shape. The least recently used go first; holders keep theirs. */
#pragma once

#include "sql/facts.h"

/* A new reference, or NULL. */
const struct sql_facts *cache_find(const char *key, size_t len);
/* The key must be absent. The cache takes a reference of its own. */
void cache_add(const char *key, size_t len, const struct sql_facts *facts);
