/* peer.c - accepting, bounding and timing out the admin process's connections */
#include "admin/peer.h"

#include <errno.h>
#include <stdlib.h>

#define LOGIN_LIMIT (10 * SECOND) /* for a whole login, or a whole HTTP exchange */
#define IDLE_LIMIT (600 * SECOND)
#define ACCEPT_PAUSE (100 * MSEC)
/* When the process is to finish: for a command that is running, and then for peers to ask and go.
 */
#define FINISH_BUSY_LIMIT (10 * SECOND)
#define FINISH_IDLE_LIMIT (500 * MSEC)
#define FINISH_POLL (2 * MSEC)

/* They last as long as the process. */
static struct door {
    struct door *next;
    struct protocol *protocol;
    struct event event;
    struct timer pause;
} * doors;

static void (*before_answers)(void);

enum awaited_peers {
    AWAIT_BUSY,
    AWAIT_ALL,
    AWAIT_ANSWERED, /* logged in, with no command running */
};

static struct {
    struct timer timer;
    enum awaited_peers awaited;
    usec_t deadline;
    void (*done)(void);
} finishing;

void
peers_refresh(void)
{
    if (before_answers)
        before_answers();
}

static void
drop(struct peer *peer)
{
    struct protocol *protocol = peer->protocol;

    if (protocol->forget)
        protocol->forget(peer);
    stream_close(&peer->stream);
    timer_stop(&peer->timer);
    defer_cancel(&peer->later);
    TAILQ_REMOVE(&protocol->peers, peer, link);
    protocol->count--;
    free(peer);
}

static void
on_timeout(struct timer *t)
{
    struct peer *peer = CONTAINER_OF(t, struct peer, timer);

    if (peer->busy || (peer->logged_in && peer->protocol->keeps_idle))
        timer_start(t, IDLE_LIMIT, on_timeout);
    else
        drop(peer);
}

static void
advance(struct peer *peer)
{
    struct stream *stream = &peer->stream;

    peers_refresh();
    stream_send_now(stream);
    while (!peer->busy && !peer->closing && buf_len(&stream->out) == 0 &&
           peer->protocol->answer(peer)) {
        stream_send_now(stream);
        TAILQ_REMOVE(&peer->protocol->peers, peer, link);
        TAILQ_INSERT_TAIL(&peer->protocol->peers, peer, link);
        if (peer->logged_in)
            timer_start(&peer->timer, IDLE_LIMIT, on_timeout);
    }
    if (stream->broken || ((peer->closing || stream->ended) && buf_len(&stream->out) == 0))
        drop(peer);
    else
        stream_consumed(stream);
}

static void
on_event(struct stream *stream)
{
    advance(CONTAINER_OF(stream, struct peer, stream));
}

static void
on_later(struct deferred *d)
{
    advance(CONTAINER_OF(d, struct peer, later));
}

void
peer_wake(struct peer *peer)
{
    defer(&peer->later, on_later);
}

/* First one that has not logged in, then an idle one, and last one whose command is running. */
static struct peer *
peer_to_evict(struct protocol *protocol)
{
    struct peer *worst = TAILQ_FIRST(&protocol->peers), *peer;

    TAILQ_FOREACH (peer, &protocol->peers, link)
        if (peer->logged_in + peer->busy < worst->logged_in + worst->busy)
            worst = peer;
    return worst;
}

struct peer *
peer_adopt(struct protocol *protocol, int fd)
{
    if (protocol->count == 0)
        TAILQ_INIT(&protocol->peers);
    if (protocol->count == MAX_PEERS)
        drop(peer_to_evict(protocol));

    struct peer *peer = xcalloc(1, protocol->peer_size);
    peer->protocol = protocol;
    stream_open(&peer->stream, fd, on_event);
    peer->stream.input_limit = PEER_INPUT_LIMIT;
    timer_start(&peer->timer, LOGIN_LIMIT, on_timeout);
    TAILQ_INSERT_TAIL(&protocol->peers, peer, link);
    protocol->count++;
    return peer;
}

static void
on_pause_end(struct timer *t)
{
    event_add(&CONTAINER_OF(t, struct door, pause)->event, NULL);
}

static void
on_connection(evutil_socket_t listener, short what, void *arg)
{
    struct door *door = arg;
    struct sockaddr_storage address;
    socklen_t len = sizeof address;
    int fd = accept4(listener, (struct sockaddr *)&address, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)what;
    if (fd < 0) {
        /* The listener stays readable after such a failure, so pause rather than spin. */
        if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
            event_del(&door->event);
            timer_start(&door->pause, ACCEPT_PAUSE, on_pause_end);
        }
        return;
    }
    address_text((struct sockaddr *)&address, peer_adopt(door->protocol, fd)->host);
}

void
peers_start(void (*on_input)(void))
{
    before_answers = on_input;
}

void
peers_listen(struct protocol *protocol, int fd)
{
    struct door *door = xcalloc(1, sizeof *door);

    door->protocol = protocol;
    door->next = doors;
    doors = door;
    event_assign(&door->event, loop_base, fd, EV_READ | EV_PERSIST, on_connection, door);
    event_add(&door->event, NULL);
}

static bool
is_awaited(const struct peer *peer)
{
    if (finishing.awaited == AWAIT_BUSY)
        return peer->busy;
    return finishing.awaited == AWAIT_ALL || (peer->logged_in && !peer->busy);
}

static bool
must_wait(void)
{
    for (const struct door *door = doors; door; door = door->next)
        for (const struct peer *peer = TAILQ_FIRST(&door->protocol->peers); peer;
             peer = TAILQ_NEXT(peer, link))
            if (is_awaited(peer))
                return clock_now() < finishing.deadline;
    return false;
}

static void
await_last_peer(struct timer *t)
{
    if (must_wait())
        timer_start(t, FINISH_POLL, await_last_peer);
    else
        finishing.done();
}

static void
stop_accepting_and_await(enum awaited_peers awaited)
{
    for (struct door *door = doors; door; door = door->next) {
        event_del(&door->event);
        timer_stop(&door->pause);
    }
    finishing.awaited = awaited;
    finishing.deadline = clock_now() + FINISH_IDLE_LIMIT;
    await_last_peer(&finishing.timer);
}

/* Health probes are answered for as long as a command runs. */
static void
await_commands(struct timer *t)
{
    if (must_wait())
        timer_start(t, FINISH_POLL, await_commands);
    else
        stop_accepting_and_await(AWAIT_ALL);
}

void
peers_finish(void (*done)(void))
{
    if (finishing.done)
        return;
    finishing.done = done;
    finishing.awaited = AWAIT_BUSY;
    finishing.deadline = clock_now() + FINISH_BUSY_LIMIT;
    await_commands(&finishing.timer);
}

void
peers_stop(void (*done)(void))
{
    finishing.done = done;
    stop_accepting_and_await(AWAIT_ANSWERED);
}
