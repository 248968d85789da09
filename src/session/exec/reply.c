/* reply.c - the server's messages: match each to its entry, apply its effect, pass it on or not */
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "session/fast/fast_path.h"
#include "shared/stats.h"
#include "sql/scan.h"

/* A longer row starts on its way before all of it has come. */
#define WHOLE_ROW_LIMIT (16 * 1024)
#define HELD_LIMIT (64 * 1024)

void
reply_on_server_event(struct stream *stream)
{
    client_advance(CONTAINER_OF(stream, struct server, stream)->borrower);
}

/* Changes a name for the client and for the server in conversation, which stay in step. */
void
reply_set_name(struct client *c, struct name *name, struct statement *st)
{
    struct server *s = c->server;
    bool in_step = s->names_mark == c->names.mark;

    if (!name->text[0])
        s->unnamed = st ? st->id : 0;
    else if (st)
        prepared_put(&s->prepared, name->text, st->id, false);
    else
        prepared_remove(&s->prepared, name->text);
    if (!name->statement)
        name->attempt = c->stream.holding ? c->attempt : 0;
    names_set(&c->names, name, st);
    if (in_step)
        s->names_mark = c->names.mark;
}

void
reply_discard_entry(struct client *c, struct server *s, const struct pending *entry)
{
    struct name *name = entry->subject;

    switch (entry->effect) {
    case EFFECT_NAME:
    case EFFECT_DESCRIBE:
    case EFFECT_QUERY:
        name_answer(name);
        names_set(&c->names, name, name->statement);
        break;
    case EFFECT_REPARSE:
    case EFFECT_RECHECK:
        free(entry->subject);
        break;
    case EFFECT_EVICT:
        s->traits.statements_unknown = true;
        break;
    default:
        break;
    }
    if (entry->effect == EFFECT_QUERY || entry->effect == EFFECT_STEPS)
        utility_free(entry->object);
    else
        statement_unref(entry->object);
    if (entry->kind == 'S' || entry->kind == 'Q' || entry->kind == 'F')
        c->readies_owed--;
}

static void
take_description(struct client *c, const struct pending *entry, const struct message *m)
{
    struct name *name = entry->subject;
    struct reader types = {buf_head(&c->described_types), buf_len(&c->described_types), false};
    struct buf shape = {0};

    result_type_of(m, &shape);
    if (name->statement == entry->object && m->have == m->size) {
        const struct statement *old = entry->object;
        /* By now the server has reported what the units before the Parse changed. */
        const struct settings *settings = old->unshared && !old->from_sql
                                              ? carry_parse_settings(c)
                                              : settings_ref(old->parsed_under);
        /* A literal such as 'now' is fixed by the Parse, so another client's is out of date. */
        bool share = name->text[0] && !scan_has_clock_literal(old->text, old->text_len, c->dialect);
        struct statement *st = statement_described(old, types, &shape, settings, share);

        if (st)
            reply_set_name(c, name, st);
        statement_unref(st);
        settings_unref(settings);
    }
    buf_free(&shape);
    buf_free(&c->described_types);
}

static void
apply(struct client *c, const struct pending *entry, const struct message *m)
{
    switch (entry->effect) {
    case EFFECT_PREAMBLE:
        c->preambles_owed -= (uint8_t)entry->amount;
        if (c->preambles_owed == 0 && entry->amount) {
            c->preamble_failures = 0;
            /* The held BEGIN has run, long before a ReadyForQuery may say so. */
            if (c->early.opening && c->early.begin)
                c->server->status = 'T';
            if (!c->retryable && !c->timing.promoted)
                recover_forget(c);
        }
        break;
    case EFFECT_NAME:
    case EFFECT_QUERY:
        reply_set_name(c, entry->subject, entry->effect == EFFECT_NAME ? entry->object : NULL);
        break;
    case EFFECT_DESCRIBE:
        take_description(c, entry, m);
        break;
    case EFFECT_REPARSE:
    case EFFECT_RECHECK:
        statement_sync_reply(c, entry, m);
        break;
    default:
        break;
    }
}

/* A commit is stamped before the client can learn of it, and so before its next read. */
static void
take_tag(struct client *c, const struct pending *entry, const struct message *m)
{
    struct reader r = message_body(m);
    const char *tag = read_string(&r, NULL);

    if (c->only_reads)
        return;
    if (strncmp(tag, "COMMIT", 6) == 0 ||
        (entry->kind == 'Q' && c->server->status == 'I' && !route_in_transaction(&c->route)))
        route_commit(&c->route);
    role_commands_take_tag(c, tag);
    if (strcmp(tag, "ROLLBACK") == 0)
        c->touch_in_doubt = true;
    else if (strcmp(tag, "DEALLOCATE ALL") == 0)
        utility_deallocate_all(c);
    else if (strcmp(tag, "DISCARD ALL") == 0)
        utility_discard_all(c);
}

static void
tell_ready(struct client *c, struct server *s)
{
    if (c->run == RUN_STANDALONE) {
        local_reply_ready(c);
        return;
    }
    /* After DISCARD ALL the server has its own defaults until the next preamble. */
    if (c->run == RUN_PRIMARY)
        settings_sync_parameters(c, s->settings == c->settings ? s->reported : c->login_report);
    else if (c->run == RUN_SNAPSHOT && s->settings == c->settings && server_reports_early(s))
        settings_sync_parameters(c, s->reported);
    /* What the client is told has happened must survive the loss of this connection. */
    if (s->status == 'I' && readback_is_due(c) && !pending_head(&s->pending) && !s->unsynced &&
        c->passing.left == 0)
        c->owes_ready = true;
    else
        put_ready(&c->stream.out, s->status);
    c->cancelled = false;
}

static void
take_ready(struct client *c, struct server *s, const struct pending *entry, const struct message *m)
{
    struct reader r = message_body(m);

    s->status = (char)read_u8(&r);
    if (entry->kind != 'S' && !pending_head(&s->pending))
        s->unsynced = c->unit_started = false;
    if (entry->fate == FATE_FORWARD && c->refused_as_write)
        recover_end_retry(c);
    if (s->status == 'I' && s == c->primary && !c->only_reads)
        route_commit(&c->route);
    if (s == c->primary)
        role_commands_take_ready(c, s->status);
    if (entry->fate == FATE_FORWARD && c->timing.began)
        fast_path_finish(c, true);
    if (entry->fate == FATE_FORWARD)
        tell_ready(c, s);
    if (entry->amount > 0)
        recover_unit_done(c, entry->amount);
    if (entry->effect == EFFECT_CHORE)
        settle_done(c);
}

static void
note_error(struct client *c, struct server *s, const struct pending *entry, const struct message *m)
{
    const char *sqlstate = error_field(m, 'C');

    s->copy_in = false;
    if (s == c->primary)
        role_commands_take_error(c);
    if (entry->fate == FATE_HIDE) {
        c->chore.failed = true;
        if (c->chore.kind)
            log_about(LEVEL_DEBUG, &c->subject, "own statement failed: %s", error_field(m, 'M'));
        return;
    }
    if (entry->effect == EFFECT_REPARSE && strcmp(sqlstate, "25P02") != 0)
        statement_sync_failed(c);
    stats_count_error(s->node, STAT_ERROR);
    c->touch_in_doubt = true;
    c->saw_result = true;
    if (c->timing.promoted && !c->retryable)
        recover_forget(c);
    fast_path_finish(c, false);
    recover_suspect(c, NULL);
    if (c->run == RUN_SNAPSHOT &&
        (strcmp(sqlstate, "0A000") == 0 || strcmp(sqlstate, "25006") == 0))
        c->account->snapshots_need_primary = true;
    if (c->run == RUN_STANDALONE)
        transaction_fail(c);
}

/* The server now drops all up to the next Sync, and so must the proxy if that is not yet sent. */
static void
skip_to_sync(struct client *c, struct server *s)
{
    struct pending failed = pending_pop(&s->pending);
    const struct pending *next;

    if (failed.effect == EFFECT_NAME && failed.subject == &c->names.unnamed)
        reply_set_name(c, failed.subject, NULL);
    reply_discard_entry(c, s, &failed);
    while ((next = pending_head(&s->pending)) && next->kind != 'S') {
        struct pending skipped = pending_pop(&s->pending);

        reply_discard_entry(c, s, &skipped);
    }
    if (failed.fate != FATE_HIDE && (!next || next->fate != FATE_FORWARD))
        c->failing = c->query_waits ? SKIP_ONE : SKIP_TO_SYNC;
}

static bool
take_async(struct client *c, struct server *s, const struct pending *entry, const struct message *m)
{
    struct reader r = message_body(m);
    bool clients = !entry || entry->fate == FATE_FORWARD;

    if (m->type == 'A') {
        route_notified(&c->route);
        return true;
    }
    if (m->type == 'N') {
        /* A cached statement would not repeat a notice that comes of parsing. */
        if (entry && entry->kind == 'P' && !c->timing.promoted)
            fast_path_finish(c, false);
        /* An idle client may outlive the crash that this warns of. */
        if (!entry && strncmp(error_field(m, 'C'), "57P", 3) == 0)
            return false;
        return clients && !(entry && entry->effect == EFFECT_QUERY && entry->object &&
                            utility_is_hiding(entry->object));
    }

    const char *name = read_string(&r, NULL);
    const char *value = read_string(&r, NULL);
    bool in_session = s == c->primary || c->run == RUN_SNAPSHOT;

    server_note_parameter(s, m);
    if (clients && in_session && s->settings == c->settings && !r.bad && !server_reports_early(s) &&
        (s == c->primary || strcasecmp(name, "in_hot_standby") != 0))
        settings_sync_parameter(c, name, value);
    return false;
}

/* Returns whether the reply goes to the client. */
static bool
take_owed(struct client *c, struct server *s, const struct pending *entry, const struct message *m)
{
    bool wanted = entry->fate == FATE_FORWARD || (m->type == 'E' && entry->fate == FATE_ASSIST);

    if ((entry->effect == EFFECT_QUERY || entry->effect == EFFECT_STEPS) && entry->object)
        wanted = utility_reply(c, entry->object, m);
    switch (m->type) {
    case 'C':
        if (wanted)
            take_tag(c, entry, m);
        if (entry->effect == EFFECT_PLANS)
            plan_cache_discarded(c);
        c->saw_result |= wanted;
        break;
    case 'D':
    case 'd':
        if (entry->effect == EFFECT_CHORE)
            settle_row(c, m);
        c->saw_result |= wanted;
        break;
    case 't':
        if (entry->effect == EFFECT_DESCRIBE) {
            buf_free(&c->described_types);
            buf_append(&c->described_types, m->bytes + HEADER_SIZE, m->have - HEADER_SIZE);
        }
        break;
    case 'G':
        s->copy_in = true;
        break;
    case 'E':
        note_error(c, s, entry, m);
        break;
    default:
        break;
    }
    return wanted && m->type != 'Z';
}

static void
lose_for_violation(struct client *c, struct server *s, const char *what)
{
    log_about(LEVEL_WARNING, &c->subject, "node %d is out of step: it sent %s", s->node, what);
    s->stream.error = EPROTO;
    recover_from_loss(c, s, NULL);
}

static bool
is_one_of(uint8_t byte, const char *letters)
{
    return byte != 0 && strchr(letters, byte);
}

/* Only what the proxy acts on is checked. The rest is the client's to read. */
static bool
is_well_formed(const struct message *m)
{
    struct reader r = message_body(m);

    if (m->type == 'Z')
        return is_one_of(read_u8(&r), "ITE") && read_finished(&r);
    if (m->type != 'S' || m->have < m->size)
        return true;
    read_string(&r, NULL);
    read_string(&r, NULL);
    return read_finished(&r);
}

/* A server writes errors, notices, notifications and CopyInResponse at once. */
static void
pass_to_client(struct client *c, const struct message *m)
{
    if (is_one_of((uint8_t)m->type, "ENAG"))
        reply_buffer_flush(c);
    else if (!reply_buffer_is_requested(c))
        reply_buffer_keep(c);
    buf_append(&c->stream.out, m->bytes, m->have);
}

/* The server may be gone afterwards. */
static void
take(struct client *c, struct server *s, const struct message *m)
{
    const struct pending *head = pending_head(&s->pending);
    enum match match = pending_match(head ? head->kind : '\0', m->type);

    if (m->type == 'E' && error_is_fatal(m)) {
        recover_from_loss(c, s, m);
        return;
    }
    if (match == MATCH_VIOLATION || (s->copy_in && match != MATCH_ASYNC && m->type != 'E')) {
        lose_for_violation(c, s, "a reply that nothing asked for");
        return;
    }
    if (!is_well_formed(m)) {
        lose_for_violation(c, s, "a malformed message");
        return;
    }
    if (m->type == 'E' && recover_from_error(c, head, m))
        return;

    struct pending entry = head ? *head : (struct pending){0};
    s->reply_wanted = match == MATCH_ASYNC ? take_async(c, s, head, m) : take_owed(c, s, &entry, m);
    if (s->reply_wanted)
        pass_to_client(c, m);
    s->reply_left = m->size - m->have;
    c->timing.reply_bytes += m->size;
    buf_consume(&s->stream.in, m->have);
    if (match == MATCH_FAILED) {
        skip_to_sync(c, s);
    } else if (match == MATCH_DONE) {
        pending_pop(&s->pending);
        apply(c, &entry, m);
        entry.effect = entry.effect == EFFECT_EVICT ? EFFECT_NONE : entry.effect;
        reply_discard_entry(c, s, &entry);
        if (m->type == 'Z')
            take_ready(c, s, &entry, m);
    }
}

/* Whether a reply that is owed to the client changes nothing that the proxy follows. */
static bool
is_plain(const struct pending *entry, const struct message *m)
{
    switch (m->type) {
    case 'D':
    case 'd':
    case 'T':
        return !entry->object;
    case '2':
    case 'n':
        return entry->effect == EFFECT_NONE;
    case 'C':
        /* SELECT, INSERT and UPDATE, and others that take_tag() would pass over. */
        return entry->kind == 'E' && entry->effect == EFFECT_NONE && m->size > HEADER_SIZE &&
               is_one_of(m->bytes[HEADER_SIZE], "SIU");
    default:
        return false;
    }
}

/* The bulk of all traffic: a run of whole replies that go to the client as they are. */
static bool
take_plain(struct client *c, struct server *s)
{
    const uint8_t *bytes = buf_head(&s->stream.in);
    size_t len = buf_len(&s->stream.in), at = 0;
    bool requested = reply_buffer_is_requested(c);
    const struct pending *head;
    struct message m;

    while (!s->copy_in && (head = pending_head(&s->pending)) && head->fate == FATE_FORWARD &&
           message_frame(bytes + at, len - at, &m) == FRAME_WHOLE && is_plain(head, &m)) {
        enum match match = pending_match(head->kind, m.type);

        if (match == MATCH_VIOLATION)
            break;
        if (match == MATCH_DONE)
            pending_pop(&s->pending);
        c->saw_result |= m.type == 'D' || m.type == 'd' || m.type == 'C';
        at += m.size;
        if (match == MATCH_DONE && requested && !reply_buffer_is_requested(c))
            break;
    }
    if (at > 0 && !requested)
        reply_buffer_keep(c);
    buf_append(&c->stream.out, bytes, at);
    buf_consume(&s->stream.in, at);
    c->timing.reply_bytes += at;
    return at > 0;
}

static bool
pass_rest(struct client *c, struct server *s)
{
    size_t len = MIN(s->reply_left, buf_len(&s->stream.in));

    c->saw_result = true;
    stream_release(&c->stream);
    if (s->reply_wanted)
        len = stream_relay(&s->stream, &c->stream, len);
    else
        buf_consume(&s->stream.in, len);
    s->reply_left -= (uint32_t)len;
    return len > 0;
}

static bool
is_enough(const struct server *s, const struct message *m)
{
    const struct pending *head = pending_head(&s->pending);
    bool plain_row = (m->type == 'D' || m->type == 'd') && head && head->fate == FATE_FORWARD;

    return m->have == m->size || m->have >= STREAM_INPUT_LIMIT ||
           (plain_row && m->size > WHOLE_ROW_LIMIT);
}

/* A kept primary is not listened to while the client is busy with another connection. */
static struct server *
server_to_read(const struct client *c)
{
    if (c->phase != PHASE_READY && c->phase != PHASE_LOGIN)
        return NULL;
    return c->server || c->wait.purpose ? c->server : c->primary;
}

/* Returns false once there is nothing more to do for now. */
static bool
take_next(struct client *c, struct server *s)
{
    struct message m;

    if (c->stream.holding && buf_len(&c->stream.out) - c->stream.hold_at > HELD_LIMIT)
        stream_release(&c->stream);
    if (stream_backlogged(&c->stream))
        return false;
    if (write_hold_blocks_reply(c, s))
        return server_to_read(c) != s;
    if (s->reply_left > 0) {
        if (pass_rest(c, s))
            return true;
    } else {
        enum frame frame = message_peek(&s->stream.in, &m);

        if (frame == FRAME_BAD) {
            lose_for_violation(c, s, "an impossible length");
            return true;
        }
        if (frame != FRAME_SHORT && is_enough(s, &m)) {
            if (role_commands_were_sent(c) || !take_plain(c, s))
                take(c, s, &m);
            return true;
        }
    }
    if (!s->stream.ended)
        return false;
    recover_from_loss(c, s, NULL);
    return true;
}

void
reply_advance(struct client *c)
{
    struct server *s;

    while ((s = server_to_read(c)) && take_next(c, s))
        continue;
    if (s)
        stream_consumed(&s->stream);
    /* Until now nothing was written, so an error that came with the first rows is still hidden. */
    if (c->saw_result)
        stream_release(&c->stream);
}
