/* text_map.h - the way back from a place in a shape to the text that it was made from */
#pragma once

#include "sql/facts.h"

struct text_map {
    const char *text; /* borrowed */
    size_t text_len;
    const char *shape;
    size_t shape_len;
    uint32_t *offsets; /* for each byte of the shape, and for its end */
    size_t allocated;
};

struct span {
    const char *start;
    size_t len;
};

void text_map_build(struct text_map *map, const char *text, size_t len, struct sql_dialect dialect);
void text_map_free(struct text_map *map);

/* What is between the quotes of the first string at or after a place, with no escape undone. */
struct span text_map_literal(const struct text_map *map, size_t at);
/* Copies such a string, with doubled quotes made single, and terminates it. Returns the length. */
size_t literal_undouble(struct span literal, char *out);
