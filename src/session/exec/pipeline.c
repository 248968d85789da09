/* pipeline.c - writing to the server in conversation, with a pending entry for each message */
#include "session/client/client.h"

void
pipeline_expect(struct client *c, struct pending entry)
{
    struct server *s = c->server;
    bool ends_unit = entry.kind == 'S' || entry.kind == 'Q' || entry.kind == 'F';

    /* A Query that follows extended messages may be skipped, and then it ends nothing. */
    if (entry.kind == 'S' || !ends_unit)
        s->unsynced = !ends_unit;
    pending_push(&s->pending, entry);
    reply_buffer_sent(c, &entry);
    c->unit += ends_unit;
    c->readies_owed += ends_unit;
    c->flushed = ends_unit;
}

void
pipeline_sync(struct client *c, enum effect effect)
{
    put_empty(&c->server->stream.out, 'S');
    pipeline_expect(c, (struct pending){.kind = 'S', .fate = FATE_HIDE, .effect = effect});
}

void
pipeline_flush(struct client *c)
{
    if (!c->flushed)
        put_empty(&c->server->stream.out, 'H');
    c->flushed = true;
}

void
pipeline_close(struct client *c, char what, const char *name, enum effect effect)
{
    enum fate fate = effect == EFFECT_PREAMBLE || effect == EFFECT_CHORE ? FATE_HIDE : FATE_ASSIST;

    put_target(&c->server->stream.out, 'C', what, name);
    pipeline_expect(c, (struct pending){.kind = 'C', .fate = fate, .effect = effect});
}

void
pipeline_run_own(struct client *c, const char *text, const char *portal, enum fate fate,
                 enum effect effect)
{
    struct buf *out = &c->server->stream.out;

    /* An earlier one may have failed before its own Close. */
    pipeline_close(c, 'S', OWN_NAME, effect);
    put_parse(out, OWN_NAME, text, NULL, 0);
    put_bind(out, portal, OWN_NAME);
    put_execute(out, portal);
    for (const char *kind = "PBE"; *kind; kind++)
        pipeline_expect(c, (struct pending){.kind = *kind, .fate = fate, .effect = effect});
    if (portal[0])
        pipeline_close(c, 'P', portal, effect);
    pipeline_close(c, 'S', OWN_NAME, effect);
}

void
pipeline_bind_own(struct client *c, const char *text, const struct statement *types,
                  const char *portal, const uint8_t *values, size_t len)
{
    struct buf *out = &c->server->stream.out;

    pipeline_close(c, 'S', OWN_NAME, EFFECT_NONE);
    put_parse(out, OWN_NAME, text, types->types, types->type_count);
    pipeline_expect(c, (struct pending){.kind = 'P', .fate = FATE_ASSIST});
    put_bind_values(out, portal, OWN_NAME, values, len);
    pipeline_expect(c, (struct pending){.kind = 'B', .fate = FATE_ASSIST});
    pipeline_close(c, 'S', OWN_NAME, EFFECT_NONE);
}

void
pipeline_abort(struct client *c)
{
    put_parse(&c->server->stream.out, OWN_NAME, "pgproxy: the client was given an error", NULL, 0);
    pipeline_expect(c, (struct pending){.kind = 'P', .fate = FATE_HIDE});
    pipeline_sync(c, EFFECT_NONE);
    c->barrier = true;
}

void
put_literal(struct buf *sql, const char *text)
{
    buf_append(sql, "E'", 2);
    for (const unsigned char *p = (const unsigned char *)text; *p; p++) {
        if (*p >= ' ' && *p <= '~' && *p != '\'' && *p != '\\')
            put_u8(sql, *p);
        else
            buf_printf(sql, "\\%03o", *p);
    }
    put_u8(sql, '\'');
}

void
put_set_config(struct buf *sql, const char *name, const char *value, bool local)
{
    buf_printf(sql, "%s pg_catalog.set_config(", buf_len(sql) ? "," : "SELECT");
    put_literal(sql, name);
    buf_append(sql, ", ", 2);
    if (value)
        put_literal(sql, value);
    /* Nothing comes back that the client's encoding could fail to express. */
    buf_printf(sql, "%s, %s) IS NULL", value ? "" : "NULL", local ? "true" : "false");
}
