/* log_channel.c - sending records without ever waiting */
#include "process/log_channel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "process/spawn.h"
#include "shared/control.h"

#define PIPE_SIZE (1 << 20)

static int read_end = -1, write_end = -1;
static bool debugging;

struct log_record
log_channel_record(enum log_level level, const char *message)
{
    static struct log_record last;
    pid_t pid = getpid();

    last = (struct log_record){
        .time = clock_realtime(),
        .pid = pid,
        .number = last.pid == pid ? last.number + 1 : 1,
        .level = level,
    };

    struct log_record record = last;
    for (int i = 0; i < LOG_TEXT_COUNT; i++)
        record.texts[i] = "";
    record.texts[LOG_TEXT_PROCESS] = process_name();
    record.texts[LOG_TEXT_MESSAGE] = message;
    return record;
}

static void
send_record(enum log_level level, const struct log_subject *subject, const char *message,
            const char *detail, const char *hint)
{
    struct log_record record = log_channel_record(level, message);
    char encoded[LOG_RECORD_LIMIT];
    int callers_errno = errno;

    record.texts[LOG_TEXT_DETAIL] = detail;
    record.texts[LOG_TEXT_HINT] = hint;
    if (subject) {
        record.texts[LOG_TEXT_USER] = subject->user;
        record.texts[LOG_TEXT_DATABASE] = subject->database;
        record.texts[LOG_TEXT_APPLICATION] = subject->application;
    }
    if (write_end < 0)
        fprintf(stderr, "pgproxy: %s\n", message);
    else if (write(write_end, encoded, log_record_encode(&record, encoded)) < 0)
        control_count_dropped_record();
    errno = callers_errno;
}

void
log_channel_create(bool debug)
{
    int ends[2];

    if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) != 0) {
        log_at(LEVEL_FATAL, "could not create the log's pipe: %s", strerror(errno));
        exit(EXIT_FAILURE);
    }
    read_end = ends[0];
    write_end = ends[1];
    fcntl(write_end, F_SETPIPE_SZ, PIPE_SIZE); /* if refused, bursts are dropped sooner */
    debugging = debug;
    log_apply_settings();
    log_set_sink(send_record);
}

void
log_apply_settings(void)
{
    log_threshold = debugging ? LEVEL_DEBUG : conf->log_min_messages;
}

int
log_channel_become_reader(void)
{
    log_channel_close_writer();
    return read_end;
}

void
log_channel_close_writer(void)
{
    if (write_end >= 0)
        close(write_end);
    write_end = -1;
}

void
log_channel_close(void)
{
    log_channel_close_writer();
    close(read_end);
    read_end = -1;
}
