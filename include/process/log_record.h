/* log_record.h - a log record: on its way to the logger, and as a line. No I/O. */
#pragma once

#include "base/buf.h"
#include "config/config.h"

#define RECORD_LIMIT 4096 /* PIPE_BUF: a pipe takes this much whole or not at all */

enum record_text {
    RECORD_PROCESS,
    RECORD_USER,
    RECORD_DATABASE,
    RECORD_APPLICATION,
    RECORD_DETAIL,
    RECORD_HINT,
    RECORD_MESSAGE, /* last, so that it is what gets cut */
    RECORD_TEXTS,
};

struct log_record {
    usec_t time; /* since the epoch */
    int pid;
    uint64_t number; /* among its process's records */
    enum log_level level;
    const char *texts[RECORD_TEXTS]; /* may be NULL for record_encode() only */
};

size_t record_encode(const struct log_record *record, char out[RECORD_LIMIT]);
/*
 * Takes the next whole record from the stream, skipping any remains of one whose start was lost
 * with an earlier logger. The texts are valid until the stream is next appended to.
 */
bool record_decode(struct buf *stream, struct log_record *record);

/* Appends whole lines as the settings say. Control characters and bad UTF-8 are escaped. */
void record_format(const struct log_record *record, const struct config *config, struct buf *out);
