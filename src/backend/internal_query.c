/* internal_query.c - writing the proxy's own queries, and handing their replies on */
#include "backend/internal_query.h"

static struct pending
entry_for(struct internal_query *q, char kind, enum reply_action action)
{
    return (struct pending){
        .kind = kind, .owner = OWNER_QUERY, .fate = FATE_HIDE, .action = action, .query = q};
}

void
internal_query_run(struct internal_query *q, struct server *s, const char *text)
{
    backend_run_own(s, text, OWN_NAME, entry_for(q, 0, REPLY_PASS));
}

void
internal_query_select(struct internal_query *q, struct server *s, const char *text)
{
    backend_run_own(s, text, OWN_NAME, entry_for(q, 0, REPLY_TAKE_ROWS));
}

void
internal_query_select_with(struct internal_query *q, struct server *s, const char *text,
                           const char *value)
{
    struct buf *out = &s->stream.out;
    struct buf values = {0};

    put_u16(&values, 0);
    put_u16(&values, 1);
    put_u32(&values, (uint32_t)strlen(value));
    buf_append(&values, value, strlen(value));
    put_u16(&values, 0);
    put_parse(out, "", text, NULL, 0);
    put_bind_values(out, "", "", buf_head(&values), buf_len(&values));
    put_execute(out, "");
    buf_free(&values);
    for (const char *kind = "PBE"; *kind; kind++)
        backend_expect(s, entry_for(q, *kind, REPLY_TAKE_ROWS));
}

void
internal_query_finish(struct internal_query *q, struct server *s)
{
    q->failed = false;
    q->rows = 0;
    put_empty(&s->stream.out, 'S');
    backend_expect(s, entry_for(q, 'S', REPLY_PASS));
}

void
internal_query_inspect(const struct reply *reply)
{
    struct internal_query *q = reply->entry->query;

    if (reply->m.type == 'E') {
        q->failed = true;
        if (q->error)
            q->error(q, &reply->m);
    } else if (reply->m.type == 'D' && reply->entry->action == REPLY_TAKE_ROWS) {
        struct reader row = message_body(&reply->m);
        unsigned columns = read_u16(&row);

        q->rows++;
        if (q->row)
            q->row(q, &row, columns);
        q->failed |= row.bad;
    }
}
