/* status_file.c - loads the status file, and replaces it from a thread */
#include "monitor/act/status_file.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "background/saved_file.h"
#include "config/lines.h"
#include "monitor/decide/status_format.h"

#define EXTENSION "status"
#define LARGEST_FILE (64 * 1024)

static struct saved_file file = {
    .extension = EXTENSION,
    .if_lost = "Detached nodes and the cluster's timeline are forgotten at a restart.",
};

/* Gives the lines as they were before any editor saved them. */
static bool
read_lines(const char *path, struct buf *text, struct error *err)
{
    struct buf saved = {0};
    bool good = work_file_read(path, LARGEST_FILE, &saved, err) &&
                (strlen(buf_text(&saved)) == buf_len(&saved) ||
                 error_set(err, "", "it has NUL bytes, as UTF-16 text does"));
    char *rest = (char *)buf_text(&saved);
    int number = 0;

    for (const char *line; good && (line = line_next(&rest, &number));) {
        line = line_skip_space(line);
        if (*line)
            buf_printf(text, "%.*s\n", (int)line_trimmed_length(line), line);
    }
    buf_free(&saved);
    return good;
}

/* Returns false if there is no such file. */
static bool
load(struct topology *t, const char *path,
     bool (*parse)(struct topology *, const char *, struct error *))
{
    struct buf text = {0};
    struct error err;

    if (!work_file_exists(path))
        return false;

    bool good = read_lines(path, &text, &err) && parse(t, buf_text(&text), &err);
    if (!good)
        log_at(LEVEL_WARNING, "the status file \"%s\" is ignored: %s", path, err.message);
    for (int i = 0; i < t->count && good; i++)
        if (t->nodes[i].detached)
            log_at(LEVEL_WARNING, "node %d stays detached, as \"%s\" says", i, path);
    buf_free(&text);
    return true;
}

void
status_file_load(struct topology *t)
{
    char path[PATH_MAX];

    work_file_path(path, EXTENSION);
    if (load(t, path, status_parse))
        return;
    snprintf(path, sizeof path, "%s/pgpool_status", conf->work_dir);
    load(t, path, status_parse_pgpool);
}

void
status_file_discard(void)
{
    char path[PATH_MAX];

    work_file_path(path, EXTENSION);
    if (unlink(path) != 0 && errno != ENOENT)
        log_at(LEVEL_WARNING, "could not remove \"%s\": %s", path, strerror(errno));
}

void
status_file_save(const struct topology *t, void (*saved)(void))
{
    struct buf text = {0};

    status_format(t, &text);
    file.saved = saved;
    saved_file_update(&file, &text);
}

bool
status_file_busy(void)
{
    return file.busy;
}
