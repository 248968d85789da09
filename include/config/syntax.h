/* syntax.h - pgproxy.conf and the files it includes, as names and values */
#pragma once

#include "base/hash.h"
#include "config/arena.h"
#include "config/problems.h"
#include "config/sources.h"

struct assignment {
    const char *name;  /* in lower case */
    const char *value; /* without its quotes */
    struct place place;
    UT_hash_handle hh;
};

/* What reading works with. Everything read belongs to the arena. */
struct reading {
    struct arena *arena;
    struct sources *sources;
    struct problems *problems;
    struct assignment *assignments; /* the last to each name, in the order of the files */
    int includes;
};

/* Returns false if the file itself cannot be read as text. */
bool syntax_read(struct reading *reading, const char *path);
const struct assignment *syntax_find(const struct reading *reading, const char *name);
void syntax_finish(struct reading *reading);
