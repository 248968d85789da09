/*
 * log_record.c - records on the pipe to the logger
 *
 * A record is a row of NUL-terminated fields: an empty one, a header, and then each text after a
 * tag byte. So only the start of a record has an empty field followed by a header's tag.
 */
#include "process/log_record.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define HEADER_TAG 'H'
#define TEXT_TAG 'T'
#define LONGEST_SIDE_TEXT 256

size_t
log_record_encode(const struct log_record *record, char out[LOG_RECORD_LIMIT])
{
    size_t used = 1 + (size_t)snprintf(out, LOG_RECORD_LIMIT, "%c%c%" PRId64 " %d %" PRIu64 " %d",
                                       0, HEADER_TAG, record->time, record->pid, record->number,
                                       (int)record->level);

    for (int i = 0; i < LOG_TEXT_COUNT; i++) {
        out[used++] = TEXT_TAG;
        copy_text(out + used, i == LOG_TEXT_MESSAGE ? LOG_RECORD_LIMIT - used : LONGEST_SIDE_TEXT,
                  record->texts[i] ? record->texts[i] : "");
        used += strlen(out + used) + 1;
    }
    return used;
}

/* NULL unless the whole field is there. */
static const char *
next_field(const struct buf *stream, size_t *offset)
{
    if (*offset >= buf_len(stream))
        return NULL;

    const char *field = (const char *)buf_head(stream) + *offset;
    const char *end = memchr(field, '\0', buf_len(stream) - *offset);
    if (!end)
        return NULL;
    *offset += (size_t)(end - field) + 1;
    return field;
}

static void
read_header(const char *header, struct log_record *record)
{
    char *next;

    record->time = strtoll(header + 1, &next, 10);
    record->pid = (int)strtol(next, &next, 10);
    record->number = strtoull(next, &next, 10);

    unsigned long level = strtoul(next, NULL, 10);
    record->level = (enum log_level)MIN(level, (unsigned long)LEVEL_FATAL);
}

bool
log_record_decode(struct buf *stream, struct log_record *record)
{
    for (;;) {
        size_t offset = 0;
        const char *start = next_field(stream, &offset);
        size_t start_size = offset;
        const char *header = start ? next_field(stream, &offset) : NULL;

        if (!header)
            return false;
        if (start[0] || header[0] != HEADER_TAG) {
            buf_consume(stream, start_size);
            continue;
        }
        read_header(header, record);
        for (int i = 0; i < LOG_TEXT_COUNT; i++) {
            const char *field = next_field(stream, &offset);

            if (!field)
                return false;
            record->texts[i] = field + (field[0] != '\0');
        }
        buf_consume(stream, offset);
        return true;
    }
}
