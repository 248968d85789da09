/* log_file.c - log files */
#include "process/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/directory.h"
#include "config/config.h"

static struct {
    int fd;
    char path[PATH_MAX];
    char pattern[PATH_MAX]; /* the settings that path came from */
    int64_t size;
    time_t opened; /* or last tried */
} file = {.fd = -1};

/* A directory is taken as it is when it is first named. After that, another user's is refused. */
static bool
provide_directory(void)
{
    static char accepted[PATH_MAX];

    if (strcmp(accepted, conf->log_directory) == 0) {
        errno = directory_restore(accepted);
        return errno == 0;
    }
    if (mkdir(conf->log_directory, 0750) != 0 && errno != EEXIST)
        return false;
    directory_remember(conf->log_directory);
    copy_text(accepted, sizeof accepted, conf->log_directory);
    return true;
}

bool
log_file_prepare(struct error *err)
{
    if (!provide_directory() || access(conf->log_directory, W_OK | X_OK) != 0)
        return error_set(err, SQLSTATE_SYSTEM_ERROR, "could not use log_directory \"%s\": %s",
                         conf->log_directory, strerror(errno));
    return true;
}

static void
format_pattern(char pattern[PATH_MAX])
{
    snprintf(pattern, PATH_MAX, "%s/%s", conf->log_directory, conf->log_filename);
}

static void
format_path(char path[PATH_MAX], time_t when)
{
    char name[NAME_MAX + 1];
    struct tm local = {0};

    localtime_r(&when, &local);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    name[strftime(name, sizeof name, conf->log_filename, &local)] = '\0';
#pragma GCC diagnostic pop
    snprintf(path, PATH_MAX, "%s/%s", conf->log_directory, name);
}

/* Periods are counted in local time, so that daily files change at midnight. */
static time_t
period_start(time_t when)
{
    time_t age = MAX(conf->log_rotation_age / SECOND, 1);
    struct tm local = {0};

    localtime_r(&when, &local);
    return when - (when + local.tm_gmtoff) % age;
}

static void
open_next(time_t now, bool by_age)
{
    char path[PATH_MAX];
    struct error err;
    struct stat status;
    bool was_failing = file.fd < 0 && file.opened;

    format_path(path, by_age ? period_start(now) : now);

    bool truncate = by_age && conf->log_truncate_on_rotation && strcmp(path, file.path) != 0;
    if (file.fd >= 0)
        close(file.fd);
    file.fd = -1;
    file.opened = now;
    format_pattern(file.pattern);
    copy_text(file.path, sizeof file.path, path);
    if (log_file_prepare(&err)) {
        int flags = O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC;
        mode_t old_mask = umask(0);

        file.fd = open(path, flags | (truncate ? O_TRUNC : 0), conf->log_file_mode | S_IWUSR);
        umask(old_mask);
    }
    if (file.fd < 0 && !was_failing)
        log_at(LEVEL_ERROR, "could not open log file \"%s\", so records go to stderr: %s", path,
               strerror(errno));
    file.size = file.fd >= 0 && fstat(file.fd, &status) == 0 ? status.st_size : 0;
}

static bool
was_removed(void)
{
    struct stat status;

    return fstat(file.fd, &status) == 0 && status.st_nlink == 0;
}

int
log_file_for(size_t len)
{
    time_t now = time(NULL);
    bool full = conf->log_rotation_size && file.size >= conf->log_rotation_size;

    /* Within one second the name would be the same, and a failure too. */
    if (now != file.opened) {
        if (file.fd >= 0 && conf->log_rotation_age && period_start(now) > file.opened)
            open_next(now, true);
        else if (file.fd < 0 || full || was_removed())
            open_next(now, false);
    }
    file.size += (int64_t)len;
    return file.fd;
}

void
log_file_rotate(void)
{
    if (conf->logging_collector)
        open_next(time(NULL), false);
}

void
log_file_reload(void)
{
    char pattern[PATH_MAX];

    format_pattern(pattern);
    if (strcmp(pattern, file.pattern) != 0)
        log_file_rotate();
}
