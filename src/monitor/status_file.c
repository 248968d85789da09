/* status_file.c - reads and replaces the status file, in a directory that others may write to */
#include "monitor/status_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "monitor/background.h"

#define LARGEST_FILE (64 * 1024)
#define RETRY_PERIOD (10 * SECOND)

/* At most one is under way, and only its thread touches it meanwhile. */
static struct {
    struct background_task task;
    char directory[PATH_MAX], path[PATH_MAX];
    struct buf text;
    int failure;
} writing;

static bool busy, complained;
static usec_t retry_at;
static void (*when_saved)(void);

static void
hash_list(uint32_t *hash, const struct string_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        *hash = XXH32(list->items[i], strlen(list->items[i]), *hash);
}

/* No two proxies that run at once listen in the same places, so the name is made from those. */
static void
own_path(char path[PATH_MAX])
{
    uint32_t hash = 0;

    hash_list(&hash, &conf->listen_addresses);
    hash_list(&hash, &conf->unix_socket_directories);
    snprintf(path, PATH_MAX, "%s/pgproxy-%d-%08x.status", conf->work_dir, conf->port, hash);
}

/* Returns false if there is no such file. */
static bool
load(struct topology *t, const char *path,
     bool (*parse)(struct topology *, const char *, struct error *))
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    char *text;
    struct error err;
    struct stat file;
    bool good;

    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
        return false;
    text = xcalloc(1, LARGEST_FILE + 1);
    if (fd < 0 || fstat(fd, &file) != 0 || read(fd, text, LARGEST_FILE) < 0)
        good = error_set(&err, "", "%s", strerror(errno));
    else if (file.st_uid != geteuid() && file.st_uid != 0)
        good = error_set(&err, "", "it belongs to another user");
    else if (!S_ISREG(file.st_mode) || file.st_size != (off_t)strlen(text))
        good = error_set(&err, "", "it is not a small text file");
    else
        good = parse(t, text, &err);
    if (!good)
        log_at(LEVEL_WARNING, "the status file \"%s\" is ignored: %s", path, err.message);
    for (int i = 0; i < t->count && good; i++)
        if (t->nodes[i].detached)
            log_at(LEVEL_WARNING, "node %d stays detached, as \"%s\" says", i, path);
    free(text);
    if (fd >= 0)
        close(fd);
    return true;
}

void
status_file_load(struct topology *t)
{
    char path[PATH_MAX];

    own_path(path);
    if (load(t, path, status_parse))
        return;
    snprintf(path, sizeof path, "%s/pgpool_status", conf->work_dir);
    load(t, path, status_parse_pgpool);
}

void
status_file_discard(void)
{
    char path[PATH_MAX];

    own_path(path);
    if (unlink(path) != 0 && errno != ENOENT)
        log_at(LEVEL_WARNING, "could not remove \"%s\": %s", path, strerror(errno));
}

static void
replace_file(struct background_task *task)
{
    char temporary[PATH_MAX + 8];
    ssize_t len = (ssize_t)buf_len(&writing.text);
    int fd;

    (void)task;
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", writing.path);
    if ((fd = mkostemp(temporary, O_CLOEXEC)) < 0) {
        writing.failure = errno;
        return;
    }
    errno = ENOSPC; /* what a short write means */
    writing.failure = write(fd, buf_head(&writing.text), (size_t)len) != len || fsync(fd) != 0 ||
                              rename(temporary, writing.path) != 0
                          ? errno
                          : 0;
    close(fd);
    if (writing.failure) {
        unlink(temporary);
    } else if ((fd = open(writing.directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0) {
        fsync(fd);
        close(fd);
    }
}

static void
replaced(struct background_task *task)
{
    struct error err;

    (void)task;
    busy = false;
    retry_at = writing.failure ? clock_now() + RETRY_PERIOD : 0;
    if (writing.failure && !complained) {
        error_set(&err, "", "could not write the status file \"%s\": %s", writing.path,
                  strerror(writing.failure));
        error_detail(&err, "Detached nodes and the cluster's timeline are forgotten at a restart.");
        error_hint(&err, "Set work_dir to a directory that pgproxy can write to.");
        log_failure(LEVEL_WARNING, NULL, &err);
    }
    complained = writing.failure != 0;
    when_saved();
}

void
status_file_save(const struct topology *t, void (*saved)(void))
{
    struct buf text = {0};

    if (busy)
        return;
    status_format(t, &text);
    if (strcmp(buf_text(&text), buf_text(&writing.text)) == 0 &&
        strcmp(writing.directory, conf->work_dir) == 0 && (!retry_at || clock_now() < retry_at)) {
        buf_free(&text);
        return;
    }
    buf_free(&writing.text);
    writing.text = text;
    writing.task = (struct background_task){replace_file, replaced};
    copy_text(writing.directory, sizeof writing.directory, conf->work_dir);
    own_path(writing.path);
    when_saved = saved;
    busy = true;
    background_run(&writing.task);
}

bool
status_file_busy(void)
{
    return busy;
}
