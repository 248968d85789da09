/* permit.c - asking for a permit in the old generation, and granting one in the new */
#include "upgrade/permit.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "shared/activity.h"
#include "upgrade/links.h"
#include "upgrade/records.h"

#define PERMIT_GRANTED 'P'
#define POLL_PERIOD (10 * MSEC)
/* A pool that has a waiter asks again every few milliseconds. */
#define UNWANTED_AFTER (100 * MSEC)

/* The old child's. It has at most one for each pool. */
struct request {
    LIST_ENTRY(request) link;
    struct account *account;
    int node, fd;
    struct timer timer;
};

/* The new child's. */
struct grant {
    struct waiter waiter;
    int fd, slot;
    usec_t closed_at; /* 0 while the old child has its end */
    struct timer timer;
};

static LIST_HEAD(, request) requests;

static void
end_request(struct timer *t)
{
    struct request *r = CONTAINER_OF(t, struct request, timer);

    if (r->account)
        LIST_REMOVE(r, link);
    account_put(r->account);
    close(r->fd);
    free(r);
}

static void
send_request(struct account *account, int node, bool session_mode)
{
    struct buf body = {0};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return;
    record_put(&body, permit_request_fields,
               &(struct permit_request){account_name_of(account), node, session_mode});
    if (packet_send(links.successor.clients, PACKET_PERMIT, &body, &ends[1], 1)) {
        struct request *r = xmalloc(sizeof *r);

        *r = (struct request){.account = account_ref(account), .node = node, .fd = ends[0]};
        LIST_INSERT_HEAD(&requests, r, link);
        timer_start(&r->timer, UNWANTED_AFTER, end_request);
    } else {
        close(ends[0]);
    }
    close(ends[1]);
    buf_free(&body);
}

/* The caller takes its slot before the loop's next turn, and so before the socket is closed. */
static bool
may_open(struct account *account, int node, bool session_mode)
{
    struct request *r = LIST_FIRST(&requests);
    char answer;

    while (r && (r->account != account || r->node != node))
        r = LIST_NEXT(r, link);
    if (!r) {
        send_request(account, node, session_mode);
        return false;
    }

    ssize_t got = recv(r->fd, &answer, 1, 0);
    if (got < 0 && errno == EAGAIN) {
        timer_start(&r->timer, UNWANTED_AFTER, end_request);
        return false;
    }
    LIST_REMOVE(r, link);
    account_put(r->account);
    r->account = NULL;
    timer_start(&r->timer, 0, end_request);
    return got == 1 && answer == PERMIT_GRANTED;
}

void
permits_start(void)
{
    pools_ask_before_opening(may_open);
}

static void
end_grant(struct grant *g)
{
    pool_leave(&g->waiter);
    if (g->slot != NO_SLOT)
        slot_free(g->slot);
    timer_stop(&g->timer);
    close(g->fd);
    free(g);
}

static void
watch_grant(struct timer *t)
{
    struct grant *g = CONTAINER_OF(t, struct grant, timer);

    if (!g->closed_at && socket_has_hung_up(g->fd))
        g->closed_at = clock_now();
    /* An old child that has become a relay opens nothing more, but may never close its end. */
    if (upgrade_state->role != UPGRADE_INCOMING ||
        (g->closed_at && (g->slot == NO_SLOT || upgrade_state->census_at > g->closed_at)))
        end_grant(g);
    else
        timer_start(t, POLL_PERIOD, watch_grant);
}

static void
on_slot(struct waiter *w, int slot)
{
    struct grant *g = CONTAINER_OF(w, struct grant, waiter);

    g->slot = slot;
    send(g->fd, &(char){PERMIT_GRANTED}, 1, MSG_NOSIGNAL);
}

/* Another waiter's login has failed. The old child asks again, if it still wants to. */
static void
on_refused(struct waiter *w, struct server *s, const struct refusal *why)
{
    (void)s;
    (void)why;
    end_grant(CONTAINER_OF(w, struct grant, waiter));
}

void
permit_take_request(struct packet *packet)
{
    static const struct buf no_packet;
    struct permit_request request = {0};
    struct error err;

    if (packet->fd_count != 1 ||
        !record_read(slice_of(&packet->body), permit_request_fields, &request, &err))
        return;

    struct account *account = account_by_name(&request.account, &err);
    struct grant *g = xcalloc(1, sizeof *g);

    g->fd = packet_take_fd(packet, 0);
    g->slot = NO_SLOT;
    g->waiter = (struct waiter){.done = on_refused,
                                .since = clock_now(),
                                .session_mode = request.session_mode,
                                .startup = &no_packet,
                                .slot_only = true,
                                .take_slot = on_slot};
    timer_start(&g->timer, POLL_PERIOD, watch_grant);
    /* This generation has no limit to keep on a node that it does not use. */
    if (!account || !cluster_has_node(account->key.cluster, request.node) ||
        !pool_wait(account, request.node, &g->waiter, &err))
        on_slot(&g->waiter, NO_SLOT);
    account_put(account);
}
