/* ledger_file.c - loads the state file, and replaces it from a thread */
#include "twophase/ledger_file.h"

#include <stdatomic.h>
#include <stdio.h>

#include "background/task.h"
#include "background/work_file.h"
#include "base/log.h"
#include "config/config.h"
#include "shared/regions.h"

#define EXTENSION "ledger"
#define LARGEST_FILE ((size_t)512 << 20) /* more than a full ledger takes */

/* At most one is under way, and only its thread touches it meanwhile. */
static struct {
    struct background_task task;
    char path[PATH_MAX];
    struct buf contents; /* empty when there are no records, and then there is no file */
    int failure;
} writing;

/* Likewise. It may overlap a write, so that a slow look never holds up a client's record. */
static struct {
    struct background_task task;
    char path[PATH_MAX];
    bool present;
} looking;
static bool look_under_way;
static uint64_t writes_begun, writes_before_look;
static void (*when_lost)(void);

/* Shared, since a monitor that takes over cannot otherwise know without going to the disk. */
static _Atomic bool *file_may_exist;
static bool busy, failing;
static bool lost; /* what was written last is no longer on disk */
static void (*when_saved)(void);

static void
set_aside(const char *path, const struct error *cause)
{
    char aside[PATH_MAX + 32];
    struct error err;

    snprintf(aside, sizeof aside, "%s.damaged-%lld", path, (long long)clock_realtime());
    if (rename(path, aside) == 0)
        error_set(&err, "", "the state file \"%s\" is set aside: %s", aside, cause->message);
    else
        error_set(&err, "", "the state file \"%s\" is ignored: %s", path, cause->message);
    error_detail(&err, "Prepared transactions are found again on the server, but not who prepared "
                       "them, nor any that a failover has lost.");
    log_failure(LEVEL_WARNING, NULL, &err);
    ledger_count(LEDGER_FILE_FAILURES);
}

/* The default cluster may have been given a name since the file was written. */
static void
restore(struct ledger_record record)
{
    struct xact *xact = &record.xact;

    if (xact->cluster == DEFAULT_CLUSTER && !conf->clusters[DEFAULT_CLUSTER].configured)
        xact->cluster = (int16_t)conf->nodes[xact->node].cluster;
    if (xact->cluster != NO_CLUSTER)
        ledger_add(&record);
    else
        log_at(LEVEL_WARNING,
               "the record of a transaction that was prepared on node %d is dropped, since its "
               "cluster is no longer configured",
               xact->node);
}

void
ledger_file_load(void)
{
    char path[PATH_MAX];
    struct buf contents = {0}, decoded = {0};
    struct error err;

    file_may_exist = region_create(REGION_LEDGER_FILE, sizeof *file_may_exist);
    work_file_path(path, EXTENSION);
    if (!work_file_exists(path))
        return;
    *file_may_exist = work_file_read(path, LARGEST_FILE, &contents, &err) &&
                      ledger_decode(buf_head(&contents), buf_len(&contents), &decoded, &err);
    if (!*file_may_exist)
        set_aside(path, &err);

    const struct ledger_record *records = (const void *)buf_head(&decoded);
    for (size_t i = 0; i < buf_len(&decoded) / sizeof *records; i++)
        restore(records[i]);
    buf_free(&contents);
    buf_free(&decoded);
}

static void
replace_file(struct background_task *task)
{
    (void)task;
    writing.failure = work_file_replace(writing.path, &writing.contents);
}

static void
replaced(struct background_task *task)
{
    struct error err;

    (void)task;
    busy = false;
    ledger_count(writing.failure ? LEDGER_FILE_FAILURES : LEDGER_FILE_WRITES);
    if (writing.failure && !failing) {
        error_set(&err, "", "could not write the state file \"%s\": %s", writing.path,
                  strerror(writing.failure));
        error_detail(&err, "Who prepared each open transaction is forgotten at a restart.");
        error_hint(&err, "Set work_dir to a directory that pgproxy can write to.");
        log_failure(LEVEL_WARNING, NULL, &err);
    }
    failing = writing.failure != 0;
    *file_may_exist = failing || buf_len(&writing.contents) > 0;
    when_saved();
}

static bool
is_on_disk_already(const struct buf *contents)
{
    if (buf_len(contents) == 0)
        return !*file_may_exist;
    return !failing && !lost && buf_len(contents) == buf_len(&writing.contents) &&
           memcmp(buf_head(contents), buf_head(&writing.contents), buf_len(contents)) == 0;
}

void
ledger_file_save(void (*saved)(void))
{
    struct buf records = {0}, contents = {0};
    size_t count = ledger_copy(&records);

    if (count > 0)
        ledger_encode((const void *)buf_head(&records), count, &contents);
    buf_free(&records);
    if (is_on_disk_already(&contents)) {
        buf_free(&contents);
        return;
    }
    buf_free(&writing.contents);
    writing.contents = contents;
    writing.task = (struct background_task){replace_file, replaced};
    work_file_path(writing.path, EXTENSION);
    when_saved = saved;
    *file_may_exist = busy = true;
    lost = false;
    writes_begun++;
    background_run(&writing.task);
}

static void
look_at_file(struct background_task *task)
{
    (void)task;
    looking.present = work_file_keep(looking.path);
}

static void
looked(struct background_task *task)
{
    (void)task;
    look_under_way = false;
    if (looking.present || writes_begun != writes_before_look || failing ||
        buf_len(&writing.contents) == 0)
        return;
    log_at(LEVEL_LOG, "the state file \"%s\" was removed, and is written again", looking.path);
    lost = true;
    when_lost();
}

void
ledger_file_keep(void (*on_lost)(void))
{
    if (busy || look_under_way)
        return;
    looking.task = (struct background_task){look_at_file, looked};
    work_file_path(looking.path, EXTENSION);
    when_lost = on_lost;
    writes_before_look = writes_begun;
    look_under_way = true;
    background_run(&looking.task);
}

void
ledger_file_force_next_save(void)
{
    lost = true;
}

bool
ledger_file_busy(void)
{
    return busy;
}

bool
ledger_file_failing(void)
{
    return failing;
}
