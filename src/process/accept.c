/* accept.c - accepting connections, and passing the turn */
#include "process/accept.h"

#include <errno.h>

#include "config/machine.h"
#include "net/stream.h"
#include "process/listeners.h"
#include "process/refusal.h"
#include "session/session.h"
#include "shared/control.h"

/*
 * Passing the turn costs a wake-up, and a busy child comes round to it slowly. So a child may lead
 * the emptiest by a small share of its clients, and by a little more while clients come and go.
 */
#define CLIENTS_PER_SLACK 32
#define CHURN_SLACK 16
#define CHURN_DEPARTURES 8
#define CHURN_WINDOW (50 * MSEC)

#define MOST_HEADROOM 32
#define PAUSE (20 * MSEC)

static int self;
static void (*knocked)(void), (*arrived)(void);
static struct event watches[MAX_LISTENERS];
static bool watching;
static struct timer pause_timer;
static unsigned recent_departures;
static bool accepted_since_departure;
static usec_t window_end, churning_until;

struct placement
accept_placement(void)
{
    return (struct placement){
        .working_set = config_working_set(conf),
        .capacity = (unsigned)MIN(conf->clients_per_child, config_descriptor_capacity(conf)),
        .incumbent = TURN_NOBODY,
        .can_wait = true,
    };
}

static void
watch_if_my_turn(void)
{
    bool wanted = children->turn == self && !timer_running(&pause_timer);

    if (wanted == watching)
        return;
    watching = wanted;
    for (int i = 0; i < listeners_count(); i++) {
        if (wanted)
            event_add(&watches[i], NULL);
        else
            event_del(&watches[i]);
    }
}

static void
place_next(int holder)
{
    struct placement placement = accept_placement();

    placement.incumbent = self;
    placement.slack = session_count() / CLIENTS_PER_SLACK;
    if (clock_now() < churning_until)
        placement.slack += CHURN_SLACK;

    int next = children_pick(children, &placement);
    if (children_pass_turn(holder, next) && next == TURN_NOBODY)
        control_signal(BELL_SIGNAL);
}

void
accept_reconsider(void)
{
    int holder = children->turn;

    if (holder == TURN_NOBODY || (holder == self && children->slots[self].state != CHILD_ACCEPTING))
        place_next(holder);
    watch_if_my_turn();
}

static void
on_pause_end(struct timer *timer)
{
    (void)timer;
    refusal_fill_reserve();
    watch_if_my_turn();
}

static void
admit(int fd, const struct sockaddr *peer, socklen_t peer_len)
{
    session_accept(fd, peer, peer_len);
    children->slots[self].clients = session_count();
}

/* Descriptors are handed out lowest first. The last few are kept for server connections. */
static bool
in_headroom(int fd)
{
    int limit = machine()->descriptors;

    return fd >= limit - MIN(limit / 16, MOST_HEADROOM);
}

/* Returns whether there may be more. */
static bool
accept_one(int listener)
{
    struct sockaddr_storage peer;
    socklen_t len = sizeof peer;
    int fd = accept4(listener, (struct sockaddr *)&peer, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
    bool exhausted = fd < 0 && (errno == EMFILE || errno == ENFILE);

    if (exhausted && refusal_draw_reserve())
        fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        /* The listener stays readable after such a failure, so pause rather than spin. */
        if (exhausted || (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR))
            timer_start(&pause_timer, PAUSE, on_pause_end);
        return false;
    }
    children->slots[self].accepted++;
    accepted_since_departure = true;
    if (exhausted || in_headroom(fd))
        refusal_begin(fd, admit);
    else
        admit(fd, (struct sockaddr *)&peer, len);
    arrived();
    place_next(self);
    return true;
}

static void
on_connection(evutil_socket_t listener, short what, void *arg)
{
    /* With few clients the loop turns quickly, and an accept that finds nothing would be waste. */
    unsigned batch = 1 + session_count() / (CLIENTS_PER_SLACK / 2);

    (void)what;
    (void)arg;
    if (batch > 1)
        stream_flush_all(); /* replies that are ready do not wait for many logins */
    knocked();
    while (batch-- > 0 && children->turn == self && accept_one(listener))
        continue;
    stream_flush_all(); /* drivers mostly connect in a blocking call */
    watch_if_my_turn();
}

static void
measure_churn(void)
{
    usec_t now = clock_now();

    /* A pool that closes all at once and opens again is not churn: its clients are here to stay. */
    if (!accepted_since_departure)
        return;
    accepted_since_departure = false;
    if (now >= window_end) {
        window_end = now + CHURN_WINDOW;
        recent_departures = 0;
    }
    if (++recent_departures >= CHURN_DEPARTURES)
        churning_until = now + CHURN_WINDOW;
}

void
accept_departed(void)
{
    unsigned capacity = accept_placement().capacity;
    int holder = children->turn;

    measure_churn();
    refusal_fill_reserve();
    if (holder == TURN_NOBODY || (holder >= 0 && children->slots[holder].clients >= capacity))
        place_next(holder);
    watch_if_my_turn();
}

void
accept_start(int child, void (*on_knock)(void), void (*on_arrival)(void))
{
    self = child;
    knocked = on_knock;
    arrived = on_arrival;
    refusal_fill_reserve();
    for (int i = 0; i < listeners_count(); i++)
        event_assign(&watches[i], loop_base, listeners_fd(i), EV_READ | EV_PERSIST, on_connection,
                     NULL);
}
