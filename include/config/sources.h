/*
 * sources.h - the texts of the files that make up a configuration
 *
 * The supervisor reads each file once and keeps its text. The other processes parse a sealed copy
 * of those texts, so they get what the supervisor validated and never wait for a disk.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define MAX_SOURCE_BYTES (4 << 20) /* all files together */

struct sources {
    struct buf packed; /* holds no pointers, so it can be copied between processes */
    bool sealed;       /* a file that is not in packed does not exist */
};

void sources_add(struct sources *sources, const char *path, const void *text, size_t len);
void sources_remove(struct sources *sources, const char *path);
/* A copy of what has been added under this path, with a NUL after it. NULL if nothing has. */
void *sources_copy(const struct sources *sources, const char *path, size_t *len);
/* A copy of the file's text with a NUL after it, for the caller to free. NULL on failure. */
char *sources_fetch(struct sources *sources, const char *path, size_t *len, struct error *err);
/* Also fails if the file has a NUL of its own. */
char *sources_fetch_text(struct sources *sources, const char *path, struct error *err);

/* The same for a text that the system gives, such as a host's addresses, under kind and name. */
typedef bool source_finder(const char *name, struct buf *text, struct error *err);
char *sources_compute(struct sources *sources, const char *kind, const char *name,
                      source_finder *find, struct error *err);
