/* local_set.h - statements that do nothing but give settings values until the transaction ends */
#pragma once

#include "sql/facts.h"

#define LOCAL_SET_LIMIT 32 /* calls of set_config in one statement */
#define LOCAL_NAME_SIZE 128

/* The settings that one statement changes. */
struct sql_local_set {
    unsigned count;
    struct sql_local_name {
        uint16_t parameter; /* n where the name is $n, else 0 */
        char text[LOCAL_NAME_SIZE];
    } names[LOCAL_SET_LIMIT];
};

/*
 * Whether the text is one SET LOCAL, or one SELECT of nothing but set_config(name, value, true)
 * with constants and parameters. Running such a statement again sets the same values.
 */
bool sql_read_local_set(const char *text, size_t len, struct sql_dialect dialect,
                        struct sql_local_set *set);

/*
 * Whether a local value of this setting does the same for a read in a transaction of its own, on
 * any node. None of these changes how text is read, or how long a transaction may last.
 */
bool sql_setting_goes_with_reads(const char *name, size_t len);
