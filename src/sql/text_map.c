/* text_map.c - scans a text byte by byte and notes what each produced, so the hot path need not */
#include "sql/text_map.h"

#include <string.h>

#include "sql/scan.h"

void
text_map_build(struct text_map *map, const char *text, size_t len, struct sql_dialect dialect)
{
    size_t room = SCAN_OUTPUT(len);
    size_t allocated = room * sizeof *map->offsets + SCAN_HISTORY + room;
    uint32_t *offsets = recycled_alloc(allocated);
    size_t closing_quote = 0; /* of the string being read, or 0 if that is not in the shape */
    struct scanner s;

    scan_begin(&s, dialect, (char *)(offsets + room));
    for (size_t i = 0; i < len; i++) {
        size_t before = scan_len(&s);
        size_t literal_start = s.literal_start;

        scan_feed(&s, text + i, 1);
        for (size_t at = before; at < scan_len(&s); at++)
            offsets[at] = (uint32_t)i;
        if (s.literal_start != literal_start)
            closing_quote = scan_len(&s) > before ? scan_len(&s) - 1 : 0;
        if (closing_quote)
            offsets[closing_quote] = (uint32_t)MAX(s.literal_start, s.literal_end);
    }
    size_t before = scan_len(&s);
    scan_finish(&s);
    for (size_t at = MIN(before, scan_len(&s)); at <= scan_len(&s); at++)
        offsets[at] = (uint32_t)len;
    *map = (struct text_map){text, len, s.shape, scan_len(&s), offsets, allocated};
}

void
text_map_free(struct text_map *map)
{
    recycled_free(map->offsets, map->allocated);
}

struct span
text_map_literal(const struct text_map *map, size_t at)
{
    const char *quotes = strstr(map->shape + MIN(at, map->shape_len), "''");

    if (!quotes)
        return (struct span){map->text, 0};
    const uint32_t *offsets = map->offsets + (quotes - map->shape);
    uint32_t start = offsets[0] + 1;
    return (struct span){map->text + start, MAX(start, offsets[1]) - start};
}

size_t
literal_undouble(struct span literal, char *out)
{
    bool doubles_quotes = literal.len > 0 && literal.start[-1] == '\'';
    size_t len = 0;

    for (size_t i = 0; i < literal.len; i++) {
        out[len++] = literal.start[i];
        if (doubles_quotes && literal.start[i] == '\'' && literal.start[i + 1] == '\'')
            i++;
    }
    out[len] = '\0';
    return len;
}
