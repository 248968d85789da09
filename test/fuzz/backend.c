/* backend.c - the stand-in servers' connections, mishaps and monitor */
#include "backend.h"

#include <unistd.h>

#include "backend_session.h"
#include "cluster/cluster_writer.h"
#include "cluster/clusters.h"
#include "wire/startup.h"

#define NODES 2
#define MAX_CONNECTIONS 32
#define MAX_MISHAPS 8

static int listeners[NODES];
static struct connection {
    struct far_end end;
    struct backend_session session;
    bool started;
} connections[MAX_CONNECTIONS];

static struct plan {
    enum mishap mishap;
    unsigned due; /* a value of messages_seen */
    struct buf bytes;
} plans[MAX_MISHAPS];
static unsigned messages_seen;

void
backends_start(void)
{
    cluster_set_node_count(clusters_default(), NODES);
    for (int node = 0; node < NODES; node++) {
        struct node_address at = {0};

        listeners[node] = fuzz_listen(node ? "standby" : "primary", &at.address, &at.len);
        cluster_set_address(node, &at);
    }
}

void
backends_set_cluster(char state)
{
    for (int node = 0; node < NODES; node++) {
        bool down = state == '0' + node;
        struct node_view view = {.status = down ? NODE_DOWN : NODE_UP,
                                 .role = node ? ROLE_STANDBY : ROLE_PRIMARY,
                                 .readable = !down,
                                 .position_known = true,
                                 .replayed_until = state == 'l' ? 1 : clock_now() + 60 * SECOND};

        cluster_set_node(node, &view);
        if (down)
            cluster_set_epoch(node, cluster_node_epoch(node) + 1);
    }
    cluster_set_primary(clusters_default(), state == '0' ? NO_NODE : 0, false);
}

void
backends_plan(enum mishap mishap, unsigned after, const struct buf *bytes)
{
    unsigned due = messages_seen + after + 1;
    struct plan *plan = &plans[due % MAX_MISHAPS];

    buf_free(&plan->bytes);
    *plan = (struct plan){.mishap = mishap, .due = due};
    buf_append(&plan->bytes, buf_head(bytes), buf_len(bytes));
}

static void
hang_up(struct connection *c)
{
    far_end_exchange(&c->end);
    far_end_close(&c->end);
    backend_session_free(&c->session);
}

/* A type of 0 is the startup packet. Returns false if the connection is to end. */
static bool
answer(struct connection *c, const struct message *m)
{
    struct plan *plan = &plans[++messages_seen % MAX_MISHAPS];

    if (plan->due != messages_seen)
        return backend_session_answer(&c->session, m, NULL);
    if (plan->mishap == MISHAP_ERROR)
        return backend_session_answer(&c->session, m, buf_text(&plan->bytes));
    buf_append(&c->end.out, buf_head(&plan->bytes), buf_len(&plan->bytes));
    if (plan->mishap == MISHAP_INSERT)
        return backend_session_answer(&c->session, m, NULL);
    return plan->mishap == MISHAP_REPLACE;
}

static bool
answer_all(struct connection *c)
{
    struct buf *in = &c->end.in;
    struct message m = {0};
    enum frame frame;

    if (!c->started) {
        if (buf_len(in) < 8 || buf_len(in) < load_u32(buf_head(in)))
            return true;
        if (load_u32(buf_head(in) + 4) == CANCEL_CODE)
            return false;
        if (load_u32(buf_head(in) + 4) == TLS_CODE) {
            buf_consume(in, 8);
            put_u8(&c->end.out, 'N');
            return true;
        }
        assert(load_u32(buf_head(in) + 4) == PROTOCOL_3_0);
        buf_consume(in, load_u32(buf_head(in)));
        c->started = true;
        if (!answer(c, &m))
            return false;
    }
    while ((frame = message_peek(in, &m)) == FRAME_WHOLE) {
        if (!m.type || !answer(c, &m))
            return false;
        buf_consume(in, m.size);
    }
    return frame != FRAME_BAD;
}

static bool
accept_one(int node)
{
    int fd = accept4(listeners[node], NULL, NULL, SOCK_NONBLOCK);

    for (struct connection *c = connections; fd >= 0 && c < connections + MAX_CONNECTIONS; c++) {
        if (!c->end.open) {
            *c = (struct connection){.end = {.open = true, .fd = fd},
                                     .session = {.standby = node > 0, .out = &c->end.out}};
            return true;
        }
    }
    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

bool
backends_serve(void)
{
    bool moved = false;

    for (int node = 0; node < NODES; node++)
        moved |= accept_one(node);
    for (struct connection *c = connections; c < connections + MAX_CONNECTIONS; c++) {
        if (!far_end_exchange(&c->end))
            continue;
        moved = true;
        if (!c->end.open || !answer_all(c))
            hang_up(c);
    }
    return moved;
}

void
backends_reset(void)
{
    for (int node = 0; node < NODES; node++)
        while (accept_one(node))
            continue;
    for (size_t i = 0; i < MAX_CONNECTIONS; i++)
        hang_up(&connections[i]);
    for (size_t i = 0; i < MAX_MISHAPS; i++) {
        buf_free(&plans[i].bytes);
        plans[i].due = 0;
    }
    messages_seen = 0;
}
