/* savepoint.c - setting, releasing and rolling back the proxy's own savepoint */
#include "session/exec/savepoint.h"

#include "session/client/client.h"

#define SAVEPOINT "SAVEPOINT pgproxy"
#define RELEASE "RELEASE " SAVEPOINT
#define SAVEPOINT_NAME "pgproxy:savepoint"
#define RELEASE_NAME "pgproxy:release"

static void
expect(struct client *c, char kind, enum reply_action action)
{
    pipeline_expect(c, (struct pending){.kind = kind, .fate = FATE_ASSIST, .action = action});
}

/* If this is skipped or its reply is lost, the connection's statements count as unknown. */
static void
prepare(struct client *c, const char *name, const char *text)
{
    static uint64_t id;
    struct server *s = c->lease.server;
    const struct prepared *there = prepared_find(&s->prepared, name);

    id = id ? id : unique_id();
    if (there && there->id == id && !s->traits.statements_unknown)
        return;
    pipeline_close(c, 'S', name, REPLY_PASS);
    put_parse(&s->stream.out, name, text, NULL, 0);
    expect(c, 'P', REPLY_EVICT);
    prepared_put_companion(&s->prepared, name, id);
}

static void
run(struct client *c, const char *name, const char *portal, enum reply_action action)
{
    put_bind(&c->lease.server->stream.out, portal, name);
    expect(c, 'B', REPLY_PASS);
    put_execute(&c->lease.server->stream.out, portal);
    expect(c, 'E', action);
}

bool
savepoint_is_needed(const struct client *c)
{
    return c->lease.run == RUN_PRIMARY &&
           (c->lease.server->status != 'I' || transaction_is_opening(c));
}

void
savepoint_send(struct client *c)
{
    prepare(c, SAVEPOINT_NAME, SAVEPOINT);
    prepare(c, RELEASE_NAME, RELEASE);
    run(c, SAVEPOINT_NAME, "", REPLY_SAVEPOINT);
}

void
savepoint_send_release(struct client *c)
{
    run(c, RELEASE_NAME, RELEASE_NAME, REPLY_RELEASE);
    pipeline_close(c, 'P', RELEASE_NAME, REPLY_PASS);
}

bool
savepoint_covers_error(const struct client *c)
{
    const struct pending_queue *queue = &c->lease.server->pending;

    for (size_t i = 0; i < pending_count(queue); i++) {
        enum reply_action action = pending_head(queue)[i].action;

        if (action == REPLY_SAVEPOINT || action == REPLY_RELEASE)
            return action == REPLY_RELEASE;
    }
    return false;
}

void
savepoint_unwind(struct client *c, const struct pending *release)
{
    pipeline_query_own(c, "ROLLBACK TO " SAVEPOINT "; " RELEASE, REPLY_PASS);
    /* An aborted subtransaction alone would keep the locks that the transaction took earlier. */
    if (release->fate != FATE_HIDE)
        pipeline_abort(c);
}
