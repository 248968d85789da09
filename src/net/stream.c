/* stream.c - buffered socket I/O */
#include "net/stream.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#define SMALL_READ (16 * 1024)
#define BULK_READ (128 * 1024)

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
read_some(struct stream *s)
{
    static uint8_t landing[SMALL_READ];
    ssize_t count;

    if (s->bulk) {
        size_t room = BULK_READ - buf_len(&s->in) % (BULK_READ / 2);

        count = recv(s->fd, buf_reserve(&s->in, room), room, 0);
        buf_commit(&s->in, (size_t)MAX(count, 0));
    } else {
        count = recv(s->fd, landing, sizeof landing, 0);
        buf_append(&s->in, landing, (size_t)MAX(count, 0));
    }
    s->bulk = count >= SMALL_READ / 2 && s->input_limit >= BULK_READ;
    return count;
}

static void
on_readable(evutil_socket_t fd, short what, void *arg)
{
    struct stream *s = arg;

    (void)fd;
    (void)what;
    if (buf_len(&s->in) >= s->input_limit) {
        watch(&s->read_event, &s->reading, false);
        return;
    }

    ssize_t count = read_some(s);
    if (count < 0 && would_block())
        return;
    if (count <= 0) {
        s->ended = true;
        if (count < 0 && !s->error)
            s->error = errno;
        watch(&s->read_event, &s->reading, false);
    }
    s->handler(s);
}

static size_t
sendable(const struct stream *s)
{
    return s->holding ? s->hold_at : buf_len(&s->out);
}

void
stream_send_now(struct stream *s)
{
    size_t len = sendable(s);

    if (s->fd < 0)
        return;
    if (len > 0) {
        ssize_t count =
            s->broken ? (ssize_t)len : send(s->fd, buf_head(&s->out), len, MSG_NOSIGNAL);

        if (count < 0 && !would_block()) {
            s->broken = true;
            s->error = s->error ? s->error : errno;
            count = (ssize_t)len;
        }
        buf_consume(&s->out, (size_t)MAX(count, 0));
        if (s->holding)
            s->hold_at -= (uint32_t)MAX(count, 0);
    }
    if (buf_len(&s->out) == 0)
        buf_free(&s->out);
    watch(&s->write_event, &s->writing, sendable(s) > 0);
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
    s->fd = -1;
    s->ended = s->broken = true;
    s->holding = false;
    return fd;
}

void
stream_close(struct stream *s)
{
    int fd = stream_detach(s);

    if (fd >= 0)
        close(fd);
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
    return s->error ? strerror(s->error) : "closed by the other end";
}
