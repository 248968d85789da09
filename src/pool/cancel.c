/*
 * cancel.c - cancel requests to servers
 *
 * A server closes a cancel connection once it has signalled the backend. Until then the request
 * could still hit a later query, so the connection that it is aimed at is not lent again.
 */
#include <stdlib.h>
#include <unistd.h>

#include "net/socket.h"
#include "pool/internal.h"
#include "shared/cluster.h"
#include "wire/startup.h"

#define CANCEL_LIMIT (10 * SECOND)
/* How long a cancelled backend is given to notice that its connection is gone, and exit. */
#define ORPHAN_GRACE (100 * MSEC)
#define FLUSH_LIMIT (500 * MSEC)

struct cancel {
    LIST_ENTRY(cancel) link;
    struct stream stream;
    struct timer timer;
    int node;
    struct buf request;    /* until it is known whether to encrypt it */
    struct server *target; /* NULL once that is gone */
    int requester;
    int orphan_slot; /* or -1 */
};

static LIST_HEAD(, cancel) in_flight;
static bool flushing;

static int
connect_for(int slot, struct buf *request)
{
    const struct server_slot *s = server_slot(slot);
    struct node_address to;

    if (!s->pid || !cluster_address(s->node, &to))
        return -1;

    size_t mark = put_begin(request, 0);
    put_u32(request, CANCEL_CODE);
    put_u32(request, s->pid);
    put_u32(request, s->key);
    put_end(request, mark);
    return socket_connect((struct sockaddr *)&to.address, to.len);
}

static void
finish(struct timer *t)
{
    struct cancel *c = CONTAINER_OF(t, struct cancel, timer);
    struct server *target = c->target;

    if (target && !c->stream.ended)
        target->spoiled = true;
    if (c->requester >= 0)
        close(c->requester);
    if (c->orphan_slot >= 0)
        slot_free(c->orphan_slot);
    LIST_REMOVE(c, link);
    stream_close(&c->stream);
    timer_stop(&c->timer);
    buf_free(&c->request);
    free(c);
    if (target && --target->cancels == 0)
        target->stream.handler(&target->stream);
}

static void
send_request(struct cancel *c)
{
    buf_append(&c->stream.out, buf_head(&c->request), buf_len(&c->request));
    buf_free(&c->request);
    stream_send(&c->stream);
}

static void
on_answer(struct stream *stream)
{
    struct cancel *c = CONTAINER_OF(stream, struct cancel, stream);

    if (buf_len(&c->request) > 0 && !stream->ended) {
        enum encryption answer = encrypt_take_answer(stream, c->node);

        if (answer == ENCRYPTION_SETTLED)
            send_request(c);
        else if (answer != ENCRYPTION_AWAITED)
            stream_abort(stream);
        return;
    }
    if (!stream->ended || flushing)
        return;
    if (c->orphan_slot >= 0)
        timer_start(&c->timer, ORPHAN_GRACE, finish);
    else
        finish(&c->timer);
}

static struct cancel *
start(int slot, bool encrypt)
{
    struct buf request = {0};
    int fd = connect_for(slot, &request);

    if (fd < 0) {
        buf_free(&request);
        return NULL;
    }

    struct cancel *c = xcalloc(1, sizeof *c);
    c->requester = c->orphan_slot = -1;
    LIST_INSERT_HEAD(&in_flight, c, link);
    stream_open(&c->stream, fd, on_answer);
    c->node = server_slot(slot)->node;
    c->request = request;
    if (encrypt && node_may_encrypt(c->node))
        encrypt_ask(&c->stream);
    else
        send_request(c);
    timer_start(&c->timer, CANCEL_LIMIT, finish);
    return c;
}

void
server_cancel(struct server *s, int requester)
{
    struct cancel *c = start(s->traits.slot, s->traits.encrypted);

    if (c) {
        c->target = s;
        c->requester = requester;
        s->cancels++;
    } else if (requester >= 0) {
        close(requester);
    }
}

void
cancel_orphan(int slot)
{
    struct cancel *c = start(slot, true);

    if (c)
        c->orphan_slot = slot;
    else
        slot_free(slot);
}

void
cancels_disown(const struct server *s)
{
    struct cancel *c;

    LIST_FOREACH (c, &in_flight, link) {
        if (c->target == s)
            c->target = NULL;
    }
}

static bool
is_unsent(const struct cancel *c)
{
    return buf_len(&c->request) + buf_len(&c->stream.out) > 0 && !c->stream.ended &&
           !c->stream.broken;
}

/* Each gets a short wait in turn, so that one silent node does not use up the time. */
void
cancels_flush(void)
{
    usec_t deadline = clock_now() + FLUSH_LIMIT;

    flushing = true;
    while (!LIST_EMPTY(&in_flight)) {
        for (struct cancel *c = LIST_FIRST(&in_flight), *next; c; c = next) {
            next = LIST_NEXT(c, link);
            stream_send_now(&c->stream);
            if (is_unsent(c) && clock_now() < deadline) {
                stream_wait(&c->stream, clock_now() + MSEC);
            } else {
                c->target = NULL;
                finish(&c->timer);
            }
        }
    }
}
