/* logger.c - the one process that may wait for a disk, a terminal or syslog */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <syslog.h>
#include <unistd.h>

#include "config/load.h"
#include "net/loop.h"
#include "process/log_channel.h"
#include "process/log_file.h"
#include "process/spawn.h"
#include "shared/control.h"

#define READ_SIZE 65536
#define ORPHAN_SECONDS 2
#define REPORT_INTERVAL SECOND

static struct buf incoming, lines;
static unsigned line_records; /* how many records are in lines */
static struct event readable;
static struct timer report_timer;
static uint64_t drops_reported;

static void
open_syslog(void)
{
    static char ident[NAME_SIZE]; /* openlog() keeps the pointer */

    closelog();
    copy_text(ident, sizeof ident, conf->syslog_ident);
    openlog(ident, LOG_PID, conf->syslog_facility);
}

static void
send_to_syslog(enum log_level level, struct buf *text)
{
    static const int priorities[] = {
        [LEVEL_DEBUG] = LOG_DEBUG,     [LEVEL_INFO] = LOG_INFO, [LEVEL_NOTICE] = LOG_NOTICE,
        [LEVEL_WARNING] = LOG_WARNING, [LEVEL_ERROR] = LOG_ERR, [LEVEL_LOG] = LOG_INFO,
        [LEVEL_FATAL] = LOG_CRIT,
    };

    for (const char *line = buf_text(text); *line;) {
        int len = (int)strcspn(line, "\n");

        syslog(priorities[level], "%.*s", len, line);
        line += len + 1;
    }
}

static void
emit(const struct log_record *record)
{
    struct buf text = {0};

    log_record_format(record, conf, &text);
    if (conf->log_destination & LOG_TO_STDERR) {
        buf_append(&lines, buf_head(&text), buf_len(&text));
        line_records++;
    }
    if (conf->log_destination & LOG_TO_SYSLOG)
        send_to_syslog(record->level, &text);
    buf_free(&text);
}

static bool
write_all(int fd, struct buf *text)
{
    while (buf_len(text) > 0) {
        ssize_t written = write(fd, buf_head(text), buf_len(text));

        if (written >= 0)
            buf_consume(text, (size_t)written);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

static void
flush_lines(void)
{
    if (line_records == 0)
        return;

    int fd = conf->logging_collector ? log_file_for(buf_len(&lines)) : -1;
    bool written = write_all(fd >= 0 ? fd : STDERR_FILENO, &lines);
    for (; line_records > 0; line_records--)
        if (!written)
            control_count_dropped_record();
    buf_free(&lines);
}

static void
report_drops(struct timer *timer)
{
    uint64_t dropped = control_dropped_records();
    char message[128];

    (void)timer;
    if (dropped == drops_reported)
        return;
    snprintf(message, sizeof message,
             "the log could not keep up: %" PRIu64 " records dropped since the start", dropped);

    struct log_record record = log_channel_record(LEVEL_WARNING, message);
    emit(&record);
    flush_lines();
    drops_reported = dropped;
}

/* Before each batch too, so that no record is written by settings older than its sender's. */
static void
refresh_settings(void)
{
    if (!config_refresh())
        return;
    open_syslog();
    log_file_reload();
}

static void
on_readable(evutil_socket_t fd, short what, void *arg)
{
    ssize_t got = read(fd, buf_reserve(&incoming, READ_SIZE), READ_SIZE);
    struct log_record record;

    (void)what;
    (void)arg;
    if (got == 0)
        loop_stop();
    if (got <= 0)
        return;
    buf_commit(&incoming, (size_t)got);
    refresh_settings();
    while (log_record_decode(&incoming, &record))
        emit(&record);
    flush_lines();
    if (control_dropped_records() != drops_reported && !timer_running(&report_timer))
        timer_start(&report_timer, REPORT_INTERVAL, report_drops);
}

/* A plain handler, since the loop may be stuck in a write. It leaves time for the last records. */
static void
on_orphaned(int number)
{
    signal(number, SIG_DFL);
    alarm(ORPHAN_SECONDS);
}

void
logger_main(void)
{
    sigset_t alarm_only;

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_orphaned}, NULL);
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarm_only, NULL);

    int channel = log_channel_become_reader();
    tzset();
    loop_init();
    open_syslog();
    process_on_signal(SIGHUP, refresh_settings);
    process_on_signal(ROTATE_SIGNAL, log_file_rotate);
    event_assign(&readable, loop_base, channel, EV_READ | EV_PERSIST, on_readable, NULL);
    event_add(&readable, NULL);
    loop_run();
    report_drops(NULL);
}
