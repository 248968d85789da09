/*
 * names.c - from a node's host name to its addresses
 *
 * The system's resolver is used, so a name means here what it means to psql. A failed look-up
 * changes nothing: the last good addresses stay.
 */
#include "monitor/watch.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "background/task.h"

#define LOOKUP_PERIOD (5 * SECOND)
#define LOOKUP_SPACING (500 * MSEC)

struct name_lookup {
    struct background_task task;
    struct watch *watch; /* NULL once the node is gone */
    char host[HOST_SIZE];
    int port, failure, count;
    struct node_address addresses[MAX_ADDRESSES];
};

bool
address_equal(const struct node_address *a, const struct node_address *b)
{
    return a->len == b->len && memcmp(&a->address, &b->address, a->len) == 0;
}

static void
resolve(struct name_lookup *l, int flags)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV};
    struct addrinfo *found;
    char port[16];

    snprintf(port, sizeof port, "%d", l->port);
    if ((l->failure = getaddrinfo(l->host, port, &hints, &found)) != 0)
        return;
    for (const struct addrinfo *a = found; a && l->count < MAX_ADDRESSES; a = a->ai_next) {
        struct node_address *address = &l->addresses[l->count++];

        address->len = a->ai_addrlen;
        memcpy(&address->address, a->ai_addr, a->ai_addrlen);
    }
    freeaddrinfo(found);
}

static void
resolve_socket(struct name_lookup *l)
{
    struct sockaddr_un *address = (struct sockaddr_un *)&l->addresses[0].address;
    int len =
        snprintf(address->sun_path, sizeof address->sun_path, "%s/.s.PGSQL.%d", l->host, l->port);

    address->sun_family = AF_UNIX;
    l->addresses[0].len = sizeof *address;
    l->count = len < (int)sizeof address->sun_path;
    l->failure = l->count ? 0 : EAI_OVERFLOW;
}

static void
take_result(struct watch *w, const struct name_lookup *l)
{
    struct health *h = &w->health;
    bool first = h->address_count == 0, current = false;

    if (l->failure) {
        if (!h->lookup_failed)
            log_at(LEVEL_WARNING, "could not look up \"%s\", the host of node %d: %s", l->host,
                   w->id, gai_strerror(l->failure));
        h->lookup_failed = true;
        if (w->state->address.len == 0)
            health_unreachable(w, "its host name is unknown");
        return;
    }
    h->lookup_failed = false;
    h->address_count = l->count;
    for (int i = 0; i < l->count; i++) {
        h->addresses[i] = l->addresses[i];
        current = current || address_equal(&l->addresses[i], &w->state->address);
    }
    if (first || !current)
        health_check_soon(w);
}

static void
on_lookup_timer(struct timer *t)
{
    names_look_up(CONTAINER_OF(t, struct watch, health.lookup_timer));
}

static void
look_up(struct background_task *task)
{
    resolve(CONTAINER_OF(task, struct name_lookup, task), 0);
}

static void
looked_up(struct background_task *task)
{
    struct name_lookup *l = CONTAINER_OF(task, struct name_lookup, task);
    struct watch *w = l->watch;

    if (w) {
        bool calm = topology.primary != NO_NODE && node_serving(w->state);

        w->health.lookup = NULL;
        timer_start(&w->health.lookup_timer, calm ? LOOKUP_PERIOD : SECOND, on_lookup_timer);
        take_result(w, l);
    }
    free(l);
}

void
names_look_up(struct watch *w)
{
    struct health *h = &w->health;
    usec_t wait = h->looked_up ? h->looked_up + LOOKUP_SPACING - clock_now() : 0;
    struct name_lookup *l;

    if (h->lookup)
        return;
    if (wait > 0) {
        timer_start(&h->lookup_timer, wait, on_lookup_timer);
        return;
    }
    h->looked_up = clock_now();
    l = xcalloc(1, sizeof *l);
    *l = (struct name_lookup){.task = {look_up, looked_up}, .watch = w, .port = w->state->port};
    copy_text(l->host, sizeof l->host, w->state->host);
    if (l->host[0] == '/')
        resolve_socket(l);
    else
        resolve(l, AI_NUMERICHOST);
    if (l->host[0] == '/' || !l->failure) {
        take_result(w, l);
        free(l);
        return;
    }
    h->lookup = l;
    background_run(&l->task);
}

void
names_stop(struct watch *w)
{
    timer_stop(&w->health.lookup_timer);
    if (w->health.lookup)
        w->health.lookup->watch = NULL;
    w->health.lookup = NULL;
}
