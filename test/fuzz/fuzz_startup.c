/*
 * fuzz_startup.c - libFuzzer target for a connection's first packet
 *
 * Each input is tried as it is, and behind a correct length. A login that is accepted must mean the
 * same after it has been copied for a server.
 */
#include "fuzz.h"
#include "wire/startup.h"

static void
note_setting(void *list, const char *name, const char *value)
{
    buf_printf(list, "%zu:%s=%zu:%s ", strlen(name), name, strlen(value), value);
}

static void
summarise(const struct startup *s, struct buf *summary)
{
    bool understood = startup_settings(s, note_setting, summary);

    buf_printf(summary, "%d %d %s/%s", understood, s->replication, s->user, s->database);
}

static void
check_login(const struct startup *s)
{
    struct buf copy = {0}, reply = {0}, before = {0}, after = {0};
    struct startup again;
    struct error err;

    assert(s->user[0] && s->database[0]);
    assert(startup_negotiate(s, &reply) <= NEWEST_MINOR);
    startup_copy(s, &copy);
    assert(startup_read(buf_head(&copy), buf_len(&copy), &again, &err) == STARTUP_LOGIN);
    summarise(s, &before);
    summarise(&again, &after);
    assert(strcmp(buf_text(&before), buf_text(&after)) == 0);
    buf_free(&copy);
    buf_free(&reply);
    buf_free(&before);
    buf_free(&after);
}

static void
check(const uint8_t *packet, size_t len)
{
    struct startup s;
    struct error err = {0};
    enum startup_kind kind = startup_read(packet, len, &s, &err);

    if (kind == STARTUP_INVALID)
        assert(err.message[0]);
    else if (kind != STARTUP_INCOMPLETE)
        assert(s.size <= len && s.size <= STARTUP_LIMIT);
    if (kind == STARTUP_CANCEL)
        assert(s.key + s.key_len <= packet + len);
    if (kind == STARTUP_LOGIN)
        check_login(&s);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *packet = xmalloc(size + 4);

    check(data, size);
    for (int i = 0; i < 4; i++)
        packet[i] = (uint8_t)((size + 4) >> (24 - 8 * i));
    memcpy(packet + 4, data, size);
    check(packet, size + 4);
    free(packet);
    return 0;
}
