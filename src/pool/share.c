/*
 * share.c - moving idle connections, and room for new ones, to the children that need them
 *
 * Each child publishes, for each pool, its oldest waiter and its longest idle connection. A child
 * that releases a connection looks at the first; a child that starts to wait looks at the second.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "ipc/ipc.h"
#include "pool/internal.h"
#include "shared/children.h"

/*
 * A handover costs about as much as a query, so first come, first served is kept between children
 * only to within this much, or a quarter of the wait if that is more.
 */
#define FAIRNESS_SLACK (2 * MSEC)
/* A second connection goes to the same waiter only if the first seems to have been lost. */
#define GIFT_PAUSE (5 * MSEC)
/* A busy pool gives up a slot, which costs a login, only to a claim this old. */
#define CLAIM_PATIENCE (50 * MSEC)

/* The body of IPC_HANDOVER, which the settings and the reported parameters follow. */
struct handover {
    struct slot_offer offer;
    struct server_traits traits;
};

void
share_publish_idle(struct pool *pool)
{
    const struct server *oldest = TAILQ_LAST(&pool->idle, server_list);
    /* One that is being reset will be idle sooner than a login could finish. */
    usec_t since = oldest ? oldest->idle_since : pool->resetting_count ? INT64_MAX - 1 : 0;

    if (atomic_load_explicit(&pool->notice->idle_since, memory_order_relaxed) != since)
        pool->notice->idle_since = since;
}

/* The other child whose waiter has waited longest. */
static int
neediest(const struct pool *pool, usec_t *since)
{
    int best = NO_CHILD;

    for (int child = NO_CHILD; (child = child_set_next(&pool->shared->waiting, child)) >= 0;) {
        usec_t theirs = pool_notice(pool->id, child)->waiting_since;

        if (child != slots_own_child() && theirs && (best == NO_CHILD || theirs < *since)) {
            best = child;
            *since = theirs;
        }
    }
    return best;
}

static bool
is_claimed(const struct pool *pool, usec_t *since)
{
    int claimant = node_claimant(pool->node, since);

    return claimant >= 0 && claimant != pool->id;
}

bool
server_is_wanted(const struct server *s)
{
    usec_t since;

    return s->pool->waiter_count > 0 || neediest(s->pool, &since) != NO_CHILD ||
           is_claimed(s->pool, &since);
}

/* Returns whether the slot has gone. */
static bool
send_server(const struct server *s, int child, int fd)
{
    struct handover handover = {slot_offer(s->traits.slot, child), s->traits};
    struct buf body = {0};

    handover.traits.statements_unknown |= s->prepared.count > 0;
    if (s->stream.tls)
        handover.traits.relayed_by = slots_own_child();
    buf_append(&body, &handover, sizeof handover);
    settings_save(s->settings, &body);
    settings_save(s->reported, &body);

    bool sent = ipc_send(child, IPC_HANDOVER, buf_head(&body), buf_len(&body), fd);
    buf_free(&body);
    /* If the offer cannot be withdrawn, the receiver has died and the slot is an orphan. */
    return sent || !slot_withdraw(&handover.offer, child);
}

static bool
send_through_conduit(struct server *s, int child)
{
    int pair[2];

    if (!children_serving(slots_own_child()) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0)
        return false;

    bool gone = send_server(s, child, pair[1]);
    close(pair[1]);
    if (gone)
        conduit_open(s, pair[0]);
    else
        close(pair[0]);
    return gone;
}

bool
share_hand_over(struct server *s, int child)
{
    /* A server can answer before it has read all, as after a COPY fails. The rest is only here. */
    stream_send_now(&s->stream);
    if (buf_len(&s->stream.out) > 0)
        return false;

    bool gone =
        s->stream.tls ? send_through_conduit(s, child) : send_server(s, child, s->stream.fd);

    if (gone)
        server_forget(s);
    return gone;
}

/* A relayed connection costs two children's time, so first send one home, or pass one on. */
static struct server *
best_to_give(struct server *first, int child, usec_t now)
{
    struct server *best = first;

    for (struct server *s = first; s && s->traits.encrypted; s = TAILQ_NEXT(s, idle_link)) {
        if (s->traits.relayed_by == NO_CHILD || !server_is_reusable(s, now))
            continue;
        if (s->traits.relayed_by == child)
            return s;
        best = s;
    }
    return best;
}

/* Passes over what settings_save() wrote: names and values in turn, each ending in a NUL. */
static bool
skip_settings(struct reader *r)
{
    size_t len;
    const uint8_t *bytes = read_value(r, &len);
    struct reader pairs = {bytes, bytes ? len : 0, false};

    while (pairs.left > 0) {
        read_string(&pairs, NULL);
        read_string(&pairs, NULL);
    }
    return bytes && !pairs.bad;
}

static bool
is_valid(const struct handover *h, struct reader rest)
{
    const struct server_traits *t = &h->traits;

    if (t->slot != h->offer.slot || t->slot < 0 || t->slot >= server_slot_count() ||
        t->relayed_by < NO_CHILD || t->relayed_by >= children->count ||
        (unsigned)t->default_isolation > ISOLATION_SERIALIZABLE || !skip_settings(&rest))
        return false;
    return skip_settings(&rest) && read_finished(&rest);
}

/* The pool that a slot belongs to, or NULL if there is no room for it. */
static struct pool *
join_pool_of(int slot)
{
    const struct shared_pool *shared = shared_pool(server_slot(slot)->pool);
    struct database *database = database_get(cluster_of_node(shared->node), shared->database);
    struct account *account = account_in(database, shared->user);
    struct pool *pool = pool_get(account, shared->node);

    account_put(account);
    database_unref(database);
    return pool;
}

static void
take_server(const struct server_traits *traits, struct reader *settings, int fd)
{
    struct pool *pool = fd >= 0 ? join_pool_of(traits->slot) : NULL;

    if (!pool) {
        if (fd >= 0)
            close(fd);
        cancel_orphan(traits->slot);
        return;
    }

    struct server *s = server_new(pool, fd, traits->slot);
    s->traits = *traits;
    s->settings = settings_load(settings);
    s->reported = settings_load(settings);
    s->unnamed = PLACEHOLDER_ID;
    if (s->traits.relayed_by == slots_own_child())
        conduit_take_out(s);
    pool->account->password_count += s->traits.with_password;
    s->spoiled = s->traits.with_password && !LIST_EMPTY(&pool->account->guests);
    pool->just_received = true;
    server_release(s);
    pool_serve_soon(pool);
}

static bool
receive_handover(const struct ipc_message *m)
{
    struct handover handover;
    struct reader rest = {m->body + sizeof handover, m->len - sizeof handover, false};

    memcpy(&handover, m->body, sizeof handover);

    bool valid = is_valid(&handover, rest);
    /* An offer lapses when its sender dies. Whoever adopts the slot then clears up. */
    bool accepted = slot_accept(&handover.offer, m->sender);

    if (!valid) {
        if (accepted)
            cancel_orphan(handover.offer.slot);
        return false;
    }
    if (accepted)
        take_server(&handover.traits, &rest, m->fd);
    else if (m->fd >= 0)
        close(m->fd);
    return true;
}

bool
share_give(struct pool *pool, struct server *s, usec_t now)
{
    const struct waiter *own = TAILQ_FIRST(&pool->waiters);
    usec_t since = 0;

    /* A connection that was fetched for a waiter is used at least once. */
    if (pool->just_received) {
        pool->just_received = false;
        if (own)
            return false;
    }
    if (is_claimed(pool, &since) && (!own || since < own->since) &&
        (now - since > CLAIM_PATIENCE || !own) && node_answer_claim(pool->node)) {
        server_close(TAILQ_LAST(&pool->idle, server_list));
        return true;
    }

    int child = neediest(pool, &since);
    if (child == NO_CHILD || (since == pool->gift_for && now - pool->gift_time < GIFT_PAUSE))
        return false;
    if (own && own->since - since < MAX(FAIRNESS_SLACK, (now - own->since) / 4))
        return false;
    pool->gift_for = since;
    pool->gift_time = now;
    return share_hand_over(best_to_give(s, child, now), child);
}

static void
wake(int pool, int child)
{
    _Atomic bool *asked = &pool_notice(pool, child)->asked;

    if (!*asked && !atomic_exchange(asked, true) && !ipc_send(child, IPC_WAKE, NULL, 0, -1))
        *asked = false;
}

/* The member, other than skip, with the connection that has been idle longest and before *since. */
static int
idlest(int pool, int skip, usec_t *since)
{
    int best = NO_CHILD;

    for (int child = NO_CHILD; (child = child_set_next(&shared_pool(pool)->members, child)) >= 0;) {
        usec_t theirs = pool_notice(pool, child)->idle_since;

        if (child != skip && theirs && theirs < *since) {
            best = child;
            *since = theirs;
        }
    }
    return best;
}

bool
share_has_surplus(const struct pool *pool, usec_t idle_before)
{
    return idlest(pool->id, slots_own_child(), &idle_before) != NO_CHILD;
}

void
share_ask(const struct pool *pool)
{
    usec_t since = INT64_MAX;
    int child = idlest(pool->id, slots_own_child(), &since);

    if (child != NO_CHILD)
        wake(pool->id, child);
}

void
share_ask_for_room(const struct pool *pool)
{
    usec_t since = INT64_MAX;
    int best_pool = -1, best_child = NO_CHILD;

    for (int id = 0; id < shared_pool_count(); id++) {
        if (id == pool->id || shared_pool(id)->node != pool->node)
            continue;

        int child = idlest(id, NO_CHILD, &since);
        if (child != NO_CHILD) {
            best_pool = id;
            best_child = child;
        }
    }
    if (best_child != NO_CHILD)
        wake(best_pool, best_child);
}

static bool
receive_wake(const struct ipc_message *m)
{
    struct pool *pool;

    (void)m;
    TAILQ_FOREACH (pool, &all_pools, link) {
        if (atomic_exchange(&pool->notice->asked, false))
            pool_serve_soon(pool);
    }
    return true;
}

void
share_start(void)
{
    static const struct ipc_handler handover = {sizeof(struct handover), IPC_BODY_LIMIT,
                                                receive_handover};
    static const struct ipc_handler wake_up = {0, 0, receive_wake};

    ipc_on(IPC_HANDOVER, &handover);
    ipc_on(IPC_WAKE, &wake_up);
}
