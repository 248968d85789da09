/* socket_files.c - replacing a Unix socket whose file was removed, in every process that has it */
#include <stdatomic.h>

#include "base/directory.h"
#include "base/log.h"
#include "config/settings.h"
#include "ipc/ipc.h"
#include "process/listener.h"
#include "shared/regions.h"

#define REPLACE_RETRY SECOND

/* The body of IPC_LISTENER. */
struct replacement {
    uint32_t id, generation;
};

/* Shared: which generation each process has of each listener. One that is behind is sent it. */
static _Atomic uint32_t (*generations)[MAX_LISTENERS];
static int own_address;
static usec_t retry_at[MAX_LISTENERS]; /* by id; 0 unless the last attempt to replace it failed */

void
socket_files_create(void)
{
    generations = region_create(REGION_LISTENERS, IPC_ADDRESS_COUNT * sizeof *generations);
}

static void
maintain_file(struct listener *listener, usec_t now)
{
    const char *path = listener->address.local.sun_path;
    struct error err;

    if (listener_file_is_in_place(listener)) {
        file_keep_fresh(path);
    } else if (now < retry_at[listener->id]) {
        return;
    } else if (listener_replace(listener, &err)) {
        retry_at[listener->id] = 0;
        log_at(LEVEL_LOG, "socket \"%s\" was removed, and has been made again", path);
    } else {
        error_detail(&err, "Its file was removed, and pgproxy keeps trying to make it again.");
        error_hint(&err, "Another user or program may have taken that name or its directory's, "
                         "and would then get the connections.");
        if (!retry_at[listener->id])
            log_failure(LEVEL_WARNING, NULL, &err);
        retry_at[listener->id] = now + REPLACE_RETRY;
    }
}

static void
send_unless_held(const struct listener *listener, int address)
{
    struct replacement body = {listener->id, listener->generation};

    if (generations[address][listener->id] != listener->generation)
        ipc_send(address, IPC_LISTENER, &body, sizeof body, listener->fd);
}

void
listeners_maintain(void)
{
    struct listener *listener;

    for (int i = 0; (listener = listeners_at(i)); i++) {
        if (!listener_has_file(listener) || listener->lent)
            continue;
        maintain_file(listener, clock_now());
        if (listener->generation == 0)
            continue;
        if (listener->service != SERVICE_CLIENTS)
            send_unless_held(listener, IPC_ADMIN);
        else
            for (int child = 0; child < conf->num_init_children; child++)
                send_unless_held(listener, child);
    }
}

static bool
receive_replacement(const struct ipc_message *m)
{
    struct listener *listener;
    struct replacement body;

    memcpy(&body, m->body, sizeof body);
    for (int i = 0; (listener = listeners_at(i)) && listener->id != body.id; i++)
        continue;
    if (!listener || !listener_has_file(listener))
        return false;
    if (m->fd >= 0) {
        listener_take_replacement(listener, m->fd, body.generation);
        generations[own_address][body.id] = body.generation;
    }
    return true;
}

void
listeners_follow(int ipc_address)
{
    static const struct ipc_handler handler = {sizeof(struct replacement),
                                               sizeof(struct replacement), receive_replacement};
    const struct listener *listener;

    own_address = ipc_address;
    for (int i = 0; (listener = listeners_at(i)); i++)
        if (listener->generation > 0)
            generations[own_address][listener->id] = listener->generation;
    ipc_on(IPC_LISTENER, &handler);
}
