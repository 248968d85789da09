/*
 * cancel.c - clients' cancel requests
 *
 * A request's socket travels to the child that has its client, and is closed only when the server
 * has acted. Drivers wait for that, so as not to cancel their own next statement.
 */
#include <stdlib.h>
#include <unistd.h>

#include "net/mailbox.h"
#include "session/quick.h"
#include "shared/clients.h"
#include "shared/slots.h"

#define CANCELS_PER_SERVER 4
#define DELIVERY_ATTEMPTS 100
#define DELIVERY_PAUSE (10 * MSEC)

struct letter {
    int entry;
    uint32_t pid;
    uint8_t key[CLIENT_KEY_SIZE];
};

struct delivery {
    struct timer timer;
    struct letter letter;
    int fd;
    unsigned attempts;
};

static void
cancel_client(struct client *c, int fd)
{
    struct server *s = c->server;
    bool running = s && (c->phase == PHASE_RELAY || (pending_head(&s->pending) && !c->chore.kind));

    if (running && s->cancels < CANCELS_PER_SERVER) {
        c->cancelled = true;
        server_cancel(s, fd);
        return;
    }
    if (c->wait.purpose == PURPOSE_UNIT || c->rider) {
        struct error err;

        error_set(&err, SQLSTATE_QUERY_CANCELED, "canceling statement due to user request");
        lease_stop_waiting(c);
        if (c->rider)
            batch_leave(c);
        dispatch_fail(c, &err, "");
    }
    if (fd >= 0)
        close(fd);
}

/* The entry may have gone to another client since the letter was written. */
static void
on_letter(const uint8_t *bytes, size_t len, int fd)
{
    struct letter letter;

    memcpy(&letter, bytes, MIN(len, sizeof letter));

    const struct client_entry *entry = client_entry(letter.entry);
    struct client *c = client_by_entry(letter.entry);

    if (c && entry->pid == letter.pid && memcmp(entry->key, letter.key, sizeof letter.key) == 0)
        cancel_client(c, fd);
    else if (fd >= 0)
        close(fd);
}

static void
deliver(struct timer *t)
{
    struct delivery *d = CONTAINER_OF(t, struct delivery, timer);
    int child = (int)client_entry(d->letter.entry)->holder - 1;

    if (child == slots_own_child()) {
        on_letter((const uint8_t *)&d->letter, sizeof d->letter, d->fd);
    } else if (child == NO_CHILD || ++d->attempts > DELIVERY_ATTEMPTS ||
               mailbox_send(child, LETTER_CANCEL, &d->letter, sizeof d->letter, d->fd)) {
        close(d->fd);
    } else {
        timer_start(t, DELIVERY_PAUSE, deliver);
        return;
    }
    free(d);
}

void
cancel_request(struct stream *requester, uint32_t pid, const uint8_t *key, size_t key_len)
{
    int entry = client_entry_find(pid, key, key_len);

    if (entry < 0) {
        log_at(LEVEL_INFO, "a cancel request for process %u matches no client", pid);
        return;
    }

    struct delivery *d = xcalloc(1, sizeof *d);
    d->letter.entry = entry;
    d->letter.pid = pid;
    memcpy(d->letter.key, client_entry(entry)->key, sizeof d->letter.key);
    d->fd = stream_detach(requester);
    deliver(&d->timer);
}

void
cancel_start(void)
{
    mailbox_on(LETTER_CANCEL, on_letter);
}
