/* log.c - log calls */
#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

static void
write_to_stderr(enum log_level level, const struct log_subject *subject, const char *message,
                const char *detail, const char *hint)
{
    (void)level;
    (void)subject;
    fprintf(stderr, "pgproxy: %s\n", message);
    if (detail[0])
        fprintf(stderr, "DETAIL:  %s\n", detail);
    if (hint[0])
        fprintf(stderr, "HINT:  %s\n", hint);
}

enum log_level log_threshold = LEVEL_WARNING;
static log_sink *current_sink = write_to_stderr;

void
log_set_sink(log_sink *sink)
{
    current_sink = sink;
}

void
log_about(enum log_level level, const struct log_subject *subject, const char *format, ...)
{
    char message[4096];
    va_list args;

    if (level < log_threshold)
        return;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    current_sink(level, subject, message, "", "");
}

void
log_failure(enum log_level level, const struct log_subject *subject, const struct error *err)
{
    if (level >= log_threshold)
        current_sink(level, subject, err->message, err->detail, err->hint);
}
