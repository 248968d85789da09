/* log_record.h - a log record: on its way to the logger, and as a line. No I/O. */
#pragma once

#include "base/buf.h"
#include "config/config.h"

#define LOG_RECORD_LIMIT 4096 /* PIPE_BUF: a pipe takes this much whole or not at all */

enum log_text {
    LOG_TEXT_PROCESS,
    LOG_TEXT_USER,
    LOG_TEXT_DATABASE,
    LOG_TEXT_APPLICATION,
    LOG_TEXT_DETAIL,
    LOG_TEXT_HINT,
    LOG_TEXT_MESSAGE, /* last, so that it is what gets cut */
    LOG_TEXT_COUNT,
};

struct log_record {
    usec_t time; /* since the epoch */
    int pid;
    uint64_t number; /* among its process's records */
    enum log_level level;
    const char *texts[LOG_TEXT_COUNT]; /* may be NULL for log_record_encode() only */
};

size_t log_record_encode(const struct log_record *record, char out[LOG_RECORD_LIMIT]);
/*
 * Takes the next whole record from the stream, skipping any remains of one whose start was lost
 * with an earlier logger. The texts are valid until the stream is next appended to.
 */
bool log_record_decode(struct buf *stream, struct log_record *record);

/* Appends whole lines as the settings say. Control characters and bad UTF-8 are escaped. */
void log_record_format(const struct log_record *record, const struct config *config,
                       struct buf *out);
