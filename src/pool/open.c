/* open.c - logging in to a server, and asking it what the proxy needs to know */
#include <errno.h>
#include <stdlib.h>

#include "base/hash.h"
#include "config/config.h"
#include "net/socket.h"
#include "pool/internal.h"
#include "shared/cluster.h"
#include "wire/startup.h"

/* Everything is qualified, since a role's own search_path is in force. */
static const char traits_query[] =
    "SELECT pg_catalog.pg_is_in_recovery(),"
    " pg_catalog.current_setting('default_transaction_isolation'),"
    " pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()),"
    " pg_catalog.current_setting('max_connections'),"
    " pg_catalog.current_setting('superuser_reserved_connections'),"
    " pg_catalog.current_setting('reserved_connections', true)";

#define EQUALS " OPERATOR(pg_catalog.=) "
const char login_digest_query[] =
    "SELECT pg_catalog.hashtextextended(pg_catalog.concat(r.oid, r.rolcanlogin, r.rolsuper,"
    " r.rolvaliduntil OPERATOR(pg_catalog.<) pg_catalog.now(), d.datallowconn,"
    " pg_catalog.has_database_privilege(r.oid, d.oid, 'CONNECT'),"
    " ARRAY(SELECT s.setconfig::pg_catalog.text FROM pg_catalog.pg_db_role_setting s"
    " WHERE s.setdatabase" EQUALS "ANY (ARRAY[0, d.oid]) AND s.setrole" EQUALS
    "ANY (ARRAY[0, r.oid]) ORDER BY 1)), 0)"
    " FROM pg_catalog.pg_roles r, pg_catalog.pg_database d"
    " WHERE r.rolname" EQUALS "SESSION_USER AND d.datname" EQUALS "pg_catalog.current_database()";

enum stage {
    STAGE_LOGIN,
    STAGE_TRAITS,
    STAGE_DIGEST,
    STAGE_READY,
};

struct opening {
    enum stage stage;
    struct waiter *dedicated_to;
    bool authenticated, in_recovery;
};

void
opening_free(struct server *s)
{
    free(s->opening);
    s->opening = NULL;
}

static void
describe_unreachable(struct refusal *why, int node, const char *cause)
{
    why->unreachable = true;
    error_set(&why->error, SQLSTATE_CONNECTION_FAILURE, "could not connect to node %d (%s:%d): %s",
              node, conf->nodes[node].hostname, conf->nodes[node].port, cause);
}

static void
fail(struct server *s, const struct refusal *why)
{
    if (why->unreachable)
        cluster_report_failure(s->node);
    pool_open_failed(s->pool, s->opening->dedicated_to, why);
    opening_free(s);
    server_close(s);
}

static void
fail_unreachable(struct server *s, const char *cause)
{
    struct refusal why = {0};

    describe_unreachable(&why, s->node, cause);
    fail(s, &why);
}

static void
describe_error(struct refusal *why, const struct message *m)
{
    const char *sqlstate = error_field(m, 'C');

    why->reply = *m;
    why->unreachable = strncmp(sqlstate, "57P0", 4) == 0;
    error_set(&why->error, sqlstate, "%s", error_field(m, 'M'));
    error_detail(&why->error, "%s", error_field(m, 'D'));
    error_hint(&why->error, "%s", error_field(m, 'H'));
}

static const char *
next_column(struct reader *r, char text[64])
{
    size_t len;
    const uint8_t *value = read_value(r, &len);

    len = MIN(len, 63);
    if (value)
        memcpy(text, value, len);
    text[len] = '\0';
    return text;
}

static void
take_row(struct server *s, struct reader *r)
{
    char text[64];

    read_u16(r);
    if (s->opening->stage == STAGE_DIGEST) {
        s->traits.login_digest = (uint64_t)strtoll(next_column(r, text), NULL, 10);
        return;
    }
    s->opening->in_recovery = next_column(r, text)[0] == 't';
    s->traits.default_isolation = isolation_named(next_column(r, text));
    next_column(r, text);
    s->traits.postmaster = hash_bytes(text, strlen(text));

    long capacity = strtol(next_column(r, text), NULL, 10);
    capacity -= strtol(next_column(r, text), NULL, 10);
    capacity -= strtol(next_column(r, text), NULL, 10);
    node_set_capacity(s->node, (int)capacity);
    cluster_report_login(s->node, s->opening->in_recovery);
}

static void
take_ready(struct server *s)
{
    struct opening *o = s->opening;

    if (o->stage == STAGE_LOGIN && o->dedicated_to && o->dedicated_to->replication) {
        o->stage = STAGE_READY;
        return;
    }
    if (o->stage++ == STAGE_LOGIN) {
        put_text(&s->stream.out, 'Q', traits_query);
        put_text(&s->stream.out, 'Q', login_digest_query);
        stream_send(&s->stream);
    }
}

static bool
take_authentication(struct server *s, struct reader *r, struct refusal *why)
{
    s->opening->authenticated = read_u32(r) == 0 && !r->bad;
    if (s->opening->authenticated)
        return true;
    error_set(&why->error, SQLSTATE_INVALID_AUTHORIZATION,
              "node %d asks for a password for user \"%s\"", s->node, s->pool->account->key.user);
    error_hint(&why->error, "The server must trust connections from the proxy.");
    return false;
}

static bool
take_reply(struct server *s, const struct message *m, struct refusal *why)
{
    struct server_slot *slot = server_slot(s->traits.slot);
    struct reader r = message_body(m);

    switch (m->type) {
    case 'R':
        return take_authentication(s, &r, why);
    case 'K':
        slot->pid = read_u32(&r);
        slot->key = read_u32(&r);
        return true;
    case 'S':
        server_note_parameter(s, m);
        return true;
    case 'D':
        take_row(s, &r);
        return true;
    case 'Z':
        take_ready(s);
        return true;
    case 'E':
        /* A server that hides its catalogs is still worth talking to. */
        if (s->opening->stage != STAGE_LOGIN && !error_is_fatal(m))
            return true;
        describe_error(why, m);
        why->authenticated = s->opening->authenticated;
        return false;
    case 'N':
    case 'T':
    case 'C':
        return true;
    default:
        describe_unreachable(why, s->node, "it does not speak PostgreSQL's protocol");
        return false;
    }
}

static void
finish(struct server *s)
{
    struct waiter *dedicated_to = s->opening->dedicated_to;

    if (s->opening->in_recovery && s->node == cluster_primary() && !cluster_lone_standby()) {
        fail_unreachable(s, "it is in recovery");
        return;
    }
    opening_free(s);
    pool_opened(s, dedicated_to);
}

static void
on_input(struct stream *stream)
{
    struct server *s = CONTAINER_OF(stream, struct server, stream);
    struct message m = {0};
    enum frame frame = FRAME_SHORT;

    while (s->opening->stage != STAGE_READY &&
           (frame = message_peek(&stream->in, &m)) == FRAME_WHOLE) {
        struct refusal why = {0};

        if (!take_reply(s, &m, &why)) {
            fail(s, &why);
            return;
        }
        buf_consume(&stream->in, m.size);
    }
    stream_consumed(stream);
    if (s->opening->stage == STAGE_READY)
        finish(s);
    else if (frame == FRAME_BAD || (frame == FRAME_PART && m.size > SETTINGS_LIMIT))
        fail_unreachable(s, "it does not speak PostgreSQL's protocol");
    else if (stream->ended)
        fail_unreachable(s, stream_failure(stream));
}

static void
on_timeout(struct timer *t)
{
    fail_unreachable(CONTAINER_OF(t, struct server, timer), "no answer within connect_timeout");
}

static int
connect_to(int node, struct refusal *why)
{
    struct node_address to;

    if (!cluster_address(node, &to)) {
        describe_unreachable(why, node, "its name has not been resolved");
        return -1;
    }

    int fd = socket_connect((struct sockaddr *)&to.address, to.len);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        error_set(&why->error, SQLSTATE_TOO_MANY_CONNECTIONS,
                  "could not connect to node %d: the proxy is out of file descriptors", node);
        error_hint(&why->error, "Raise its descriptor limit or lower max_client_conn.");
    } else if (fd < 0) {
        describe_unreachable(why, node, strerror(errno));
        cluster_report_failure(node);
    }
    return fd;
}

void
server_open(struct pool *pool, int slot, struct waiter *dedicated_to)
{
    uint32_t epoch = cluster_node_epoch(pool->node);
    struct refusal why = {0};
    int fd = connect_to(pool->node, &why);

    if (fd < 0) {
        slot_free(slot);
        pool_open_failed(pool, dedicated_to, &why);
        return;
    }

    struct server *s = server_new(pool, fd, slot);
    s->dedicated = dedicated_to != NULL;
    server_set_state(s, SERVER_OPENING);
    s->stream.handler = on_input;
    s->traits.born = clock_now();
    s->traits.generation = pool->shared->generation;
    s->traits.epoch = epoch;
    s->opening = xcalloc(1, sizeof *s->opening);
    s->opening->dedicated_to = dedicated_to;
    if (dedicated_to) {
        dedicated_to->opening = s;
        buf_append(&s->stream.out, buf_head(dedicated_to->startup), buf_len(dedicated_to->startup));
    } else {
        startup_put(&s->stream.out, pool->account->key.user, pool->account->key.database);
    }
    stream_send(&s->stream);
    if (conf->nodes[pool->node].connect_timeout)
        timer_start(&s->timer, conf->nodes[pool->node].connect_timeout, on_timeout);
}
