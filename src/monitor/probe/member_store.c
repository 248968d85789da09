/* member_store.c - where Patroni's members are kept */
#include "monitor/member_store.h"

#include <stdlib.h>
#include <unistd.h>

#include "background/saved_file.h"
#include "shared/regions.h"
#include "shared/seqlock.h"

#define LARGEST_FILE (1024 * 1024)

static SEQLOCK(struct members) * shared;
static struct saved_file file = {
    .extension = "members",
    .if_lost = "Patroni's members may get other node ids after a restart.",
};

static void
load(const char *path)
{
    struct members *members = xmalloc(sizeof *members);
    struct buf text = {0};
    struct error err;

    if (work_file_read(path, LARGEST_FILE, &text, &err) &&
        members_parse_file(buf_text(&text), buf_len(&text), &conf->patroni.agents, members, &err))
        member_store_write(members);
    else
        log_at(LEVEL_WARNING, "the members file \"%s\" is ignored: %s", path, err.message);
    buf_free(&text);
    free(members);
}

void
member_store_create(bool discard_file)
{
    char path[PATH_MAX];

    shared = region_create(REGION_PATRONI_MEMBERS, sizeof *shared);
    work_file_path(path, file.extension);
    if (discard_file)
        unlink(path);
    else if (conf->patroni.agents.count > 0 && work_file_exists(path))
        load(path);
}

uint64_t
member_store_version(void)
{
    return shared->writes;
}

void
member_store_read(struct members *members)
{
    SEQLOCK_READ(shared, members);
}

void
member_store_write(const struct members *members)
{
    SEQLOCK_WRITE(shared, members);
}

void
member_store_save(const struct members *members)
{
    struct buf text = {0};

    members_format(members, &conf->patroni.agents, &text);
    saved_file_update(&file, &text);
}

bool
member_store_busy(void)
{
    return file.busy;
}
