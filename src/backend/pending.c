/* pending.c - matching replies to requests */
#include "backend/pending.h"

struct pending
pending_pop(struct pending_queue *q)
{
    struct pending entry = *pending_head(q);

    buf_consume(&q->entries, sizeof entry);
    if (buf_len(&q->entries) == 0)
        buf_free(&q->entries);
    return entry;
}

void
pending_disown(struct pending_queue *q)
{
    struct pending *entries = pending_head(q);

    for (size_t i = 0; i < pending_count(q); i++)
        entries[i] =
            (struct pending){.kind = entries[i].kind, .owner = OWNER_POOL, .fate = FATE_HIDE};
}

static enum match
done_if(bool fits)
{
    return fits ? MATCH_DONE : MATCH_VIOLATION;
}

static enum match
part_if(bool fits)
{
    return fits ? MATCH_PART : MATCH_VIOLATION;
}

enum match
pending_match(char kind, char reply)
{
    switch (reply) {
    case 'N':
    case 'A':
    case 'S':
        return MATCH_ASYNC;
    case 'E':
        return ends_with_ready(kind) ? MATCH_PART : kind ? MATCH_FAILED : MATCH_VIOLATION;
    case 'Z':
        return done_if(ends_with_ready(kind));
    case 'R':
    case 'K':
        return part_if(kind == STARTUP_KIND);
    case '1':
        return done_if(kind == 'P');
    case '2':
        return done_if(kind == 'B');
    case '3':
        return done_if(kind == 'C');
    case 'n':
        return done_if(kind == 'D');
    case 's':
        return done_if(kind == 'E');
    case 't':
        return part_if(kind == 'D');
    case 'V':
        return part_if(kind == 'F');
    case 'T':
        return kind == 'D' ? MATCH_DONE : part_if(kind == 'Q');
    case 'C':
    case 'I':
        return kind == 'E' ? MATCH_DONE : part_if(kind == 'Q');
    case 'D':
    case 'G':
    case 'H':
    case 'd':
    case 'c':
        return part_if(kind == 'E' || kind == 'Q');
    default:
        return MATCH_VIOLATION;
    }
}
