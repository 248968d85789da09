/* log.h - log calls. They never block; where records go is the process layer's business. */
#pragma once

#include "base/error.h"

/* In the order of PostgreSQL's log_min_messages. */
enum log_level {
    LEVEL_DEBUG,
    LEVEL_INFO,
    LEVEL_NOTICE,
    LEVEL_WARNING,
    LEVEL_ERROR,
    LEVEL_LOG,
    LEVEL_FATAL,
};

/* The client that a record is about. Any field may be NULL. */
struct log_subject {
    const char *user, *database, *application;
};

typedef void log_sink(enum log_level level, const struct log_subject *subject, const char *message,
                      const char *detail, const char *hint);

extern enum log_level log_threshold;

/* Until a sink is set, records go to stderr. */
void log_set_sink(log_sink *sink);

/* subject may be NULL. A message is cut at 4 kB. */
COLD void log_about(enum log_level level, const struct log_subject *subject, const char *format,
                    ...) PRINTF_LIKE(3, 4);
COLD void log_failure(enum log_level level, const struct log_subject *subject,
                      const struct error *err);

#define log_at(level, ...) log_about(level, NULL, __VA_ARGS__)
#define log_debug(...) (log_threshold <= LEVEL_DEBUG ? log_at(LEVEL_DEBUG, __VA_ARGS__) : (void)0)
