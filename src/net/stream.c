/* stream.c - buffered socket I/O */
#include "net/stream.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define SMALL_READ (16 * 1024)
#define BULK_READ (128 * 1024)
#define TLS_BATCH (128 * 1024)
#define TLS_OUTPUT_LIMIT (4 * TLS_BATCH)

static void
watch(struct event *event, bool *watching, bool wanted)
{
    if (*watching == wanted)
        return;
    *watching = wanted;
    if (wanted)
        event_add(event, NULL);
    else
        event_del(event);
}

static bool
would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

/* Most reads are tiny, so they land in a common buffer and the stream keeps only what came. */
static ssize_t
read_some(struct stream *s, struct buf *into)
{
    static uint8_t landing[SMALL_READ];
    ssize_t count;

    if (s->bulk) {
        size_t room = BULK_READ - buf_len(into) % (BULK_READ / 2);

        count = recv(s->fd, buf_reserve(into, room), room, 0);
        buf_commit(into, (size_t)MAX(count, 0));
    } else {
        count = recv(s->fd, landing, sizeof landing, 0);
        buf_append(into, landing, (size_t)MAX(count, 0));
    }
    s->bulk = count >= SMALL_READ / 2 && s->input_limit >= BULK_READ;
    return count;
}

static void
take_records(struct stream *s, enum tls_status status)
{
    if (status == TLS_OPEN && s->tls->established)
        status = tls_decrypt(s->tls, &s->in);
    if (status != TLS_OPEN) {
        s->ended = true;
        watch(&s->read_event, &s->reading, false);
    }
    /* The other end can ask for an answer with every record, and never read one. */
    if (buf_len(&s->tls->out) > TLS_OUTPUT_LIMIT)
        stream_abort(s);
    else if (buf_len(&s->tls->out) > 0 || !s->tls->established)
        stream_send_now(s);
}

static void
on_handshake_step(struct paced *step)
{
    struct stream *s = CONTAINER_OF(step, struct tls, step)->stream;

    if (s->ended)
        return;
    take_records(s, tls_handshake(s->tls));
    stream_consumed(s);
    stream_send(s);
    if (s->tls->established || s->ended)
        s->handler(s);
}

/* A server's handshake goes first, since clients that are logged in may be waiting for it. */
static void
continue_handshake(struct stream *s)
{
    pace(&s->tls->step, on_handshake_step, !s->tls->accepting);
}

static void
on_readable(evutil_socket_t fd, short what, void *arg)
{
    struct stream *s = arg;

    (void)fd;
    (void)what;
    if (buf_len(&s->in) >= s->input_limit || (s->tls && s->tls->step.queued)) {
        watch(&s->read_event, &s->reading, false);
        return;
    }

    ssize_t count = read_some(s, s->tls ? &s->tls->in : &s->in);
    if (count < 0 && would_block())
        return;
    if (count <= 0) {
        s->ended = true;
        if (count < 0 && !s->error)
            s->error = errno;
        watch(&s->read_event, &s->reading, false);
    } else if (s->tls && !s->tls->established) {
        continue_handshake(s);
        return;
    } else if (s->tls) {
        take_records(s, TLS_OPEN);
    }
    s->handler(s);
}

void
stream_read_now(struct stream *s)
{
    if (s->reading)
        on_readable(s->fd, EV_READ, s);
}

static size_t
sendable(const struct stream *s)
{
    return s->holding ? s->hold_at : buf_len(&s->out);
}

/* Returns how many are done with: written, or dropped because the stream is broken. */
static size_t
send_bytes(struct stream *s, const void *bytes, size_t len)
{
    if (len == 0 || s->broken)
        return len;

    ssize_t count = send(s->fd, bytes, len, MSG_NOSIGNAL);
    if (count >= 0 || would_block())
        return (size_t)MAX(count, 0);
    s->broken = true;
    s->error = s->error ? s->error : errno;
    return len;
}

/* The same through TLS. Bytes count only when their records have gone, so an empty out is final. */
static size_t
send_records(struct stream *s, size_t len)
{
    struct tls *tls = s->tls;

    if (tls->sealed == 0 && len > 0 && tls->established && !s->broken) {
        tls->sealed = MIN(len, TLS_BATCH);
        s->broken = !tls_encrypt(tls, buf_head(&s->out), tls->sealed);
    }
    buf_consume(&tls->out, send_bytes(s, buf_head(&tls->out), buf_len(&tls->out)));
    if (buf_len(&tls->out) > 0)
        return 0;

    size_t count = MIN(tls->sealed, len);
    buf_free(&tls->out);
    tls->sealed = 0;
    s->broken |= s->ended && !tls->established;
    /* A client in mid-handshake can only be owed a farewell, which it could not read. */
    return s->broken || (tls->accepting && !tls->established) ? len : count;
}

void
stream_send_now(struct stream *s)
{
    size_t len = sendable(s);

    if (s->fd < 0)
        return;

    size_t count = s->tls ? send_records(s, len) : send_bytes(s, buf_head(&s->out), len);
    buf_consume(&s->out, count);
    if (s->holding)
        s->hold_at -= (uint32_t)count;
    if (buf_len(&s->out) == 0)
        buf_free(&s->out);
    watch(&s->write_event, &s->writing,
          s->tls ? buf_len(&s->tls->out) > 0 || (s->tls->established && count < len) : count < len);
}

static void
flush(struct stream *s)
{
    bool was_broken = s->broken;
    bool was_blocked = s->writing;

    stream_send_now(s);

    bool has_room = s->backlogged && buf_len(&s->out) < STREAM_BACKLOG;
    if (has_room || s->broken != was_broken || (was_blocked && !s->writing)) {
        s->backlogged &= !has_room;
        s->handler(s);
    }
}

static void
on_writable(evutil_socket_t fd, short what, void *arg)
{
    (void)fd;
    (void)what;
    flush(arg);
}

static void
on_turn_end(struct deferred *d)
{
    flush(CONTAINER_OF(d, struct stream, flush));
}

void
stream_open(struct stream *s, int fd, void (*handler)(struct stream *))
{
    *s = (struct stream){.fd = fd, .handler = handler, .input_limit = STREAM_INPUT_LIMIT};
    event_assign(&s->read_event, loop_base, fd, EV_READ | EV_PERSIST, on_readable, s);
    event_assign(&s->write_event, loop_base, fd, EV_WRITE | EV_PERSIST, on_writable, s);
    watch(&s->read_event, &s->reading, true);
}

int
stream_detach(struct stream *s)
{
    int fd = s->fd;

    watch(&s->read_event, &s->reading, false);
    watch(&s->write_event, &s->writing, false);
    defer_cancel(&s->flush);
    buf_free(&s->in);
    buf_free(&s->out);
    tls_free(s->tls);
    s->tls = NULL;
    s->fd = -1;
    s->ended = s->broken = true;
    s->holding = false;
    return fd;
}

static void
end_tls(struct stream *s)
{
    if (s->tls && !s->broken) {
        tls_say_goodbye(s->tls);
        send_bytes(s, buf_head(&s->tls->out), buf_len(&s->tls->out));
        buf_free(&s->tls->out);
    }
}

void
stream_close(struct stream *s)
{
    end_tls(s);

    int fd = stream_detach(s);
    if (fd >= 0)
        close(fd);
}

void
stream_shut(struct stream *s)
{
    buf_free(&s->out);
    end_tls(s);
    shutdown(s->fd, SHUT_WR);
}

void
stream_move(struct stream *to, struct stream *from, void (*handler)(struct stream *))
{
    struct stream old = *from;

    from->in = from->out = (struct buf){0};
    from->tls = NULL;
    stream_open(to, stream_detach(from), handler);
    to->in = old.in;
    to->out = old.out;
    to->tls = old.tls;
    if (to->tls)
        to->tls->stream = to;
    stream_send_now(to);
}

void
stream_encrypt(struct stream *s, struct tls *tls)
{
    tls->stream = s;
    tls->in = s->in;
    tls->out = s->out;
    s->in = s->out = (struct buf){0};
    s->tls = tls;
    stream_send_now(s);
    if (!tls->accepting || buf_len(&tls->in) > 0)
        continue_handshake(s);
}

void
stream_wait(struct stream *s, usec_t deadline)
{
    if (s->tls && s->tls->step.queued) {
        pace_cancel(&s->tls->step);
        on_handshake_step(&s->tls->step);
        return;
    }
    stream_send_now(s);

    struct pollfd socket = {.fd = s->fd, .events = POLLIN | (s->writing ? POLLOUT : 0)};
    if (poll(&socket, 1, (int)(MAX(deadline - clock_now(), 0) / MSEC)) > 0 &&
        socket.revents != POLLOUT)
        on_readable(s->fd, EV_READ, s);
}

static void
on_abort(struct deferred *d)
{
    struct stream *s = CONTAINER_OF(d, struct stream, flush);

    s->handler(s);
}

void
stream_abort(struct stream *s)
{
    if (s->ended && s->broken)
        return;
    watch(&s->read_event, &s->reading, false);
    watch(&s->write_event, &s->writing, false);
    s->ended = s->broken = true;
    s->error = ECONNABORTED;
    defer(&s->flush, on_abort);
}

void
stream_send(struct stream *s)
{
    if (!s->writing && !s->flush.link && s->fd >= 0 && sendable(s) > 0)
        defer(&s->flush, on_turn_end);
}

void
stream_consumed(struct stream *s)
{
    if (buf_len(&s->in) == 0)
        buf_free(&s->in);
    if (!s->reading && !s->ended && buf_len(&s->in) < s->input_limit)
        watch(&s->read_event, &s->reading, true);
}

void
stream_hold(struct stream *s)
{
    s->holding = true;
    s->hold_at = (uint32_t)buf_len(&s->out);
}

void
stream_release(struct stream *s)
{
    s->holding = false;
}

void
stream_take_back(struct stream *s)
{
    if (s->holding)
        buf_truncate(&s->out, s->hold_at);
    s->holding = false;
}

size_t
stream_relay(struct stream *from, struct stream *to, size_t most)
{
    size_t count = MIN(most, buf_len(&from->in));

    if (count == 0 || stream_backlogged(to))
        return 0;
    if (count == buf_len(&from->in) && buf_len(&to->out) == 0) {
        struct buf spare = to->out;

        to->out = from->in;
        from->in = spare;
    } else {
        buf_append(&to->out, buf_head(&from->in), count);
        buf_consume(&from->in, count);
    }
    return count;
}

const char *
stream_failure(const struct stream *s)
{
    if (s->tls && s->tls->failure)
        return s->tls->failure;
    return s->error ? strerror(s->error) : "closed by the other end";
}
