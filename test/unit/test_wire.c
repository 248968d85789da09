/* test_wire.c - framing, clients' messages, the startup packet and the matching of replies */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "backend/pending.h"
#include "wire/request.h"
#include "wire/startup.h"

static enum request_status
read_prefix(const struct buf *b, size_t len, struct request *r)
{
    struct error err;

    return request_read(buf_head(b), len, r, &err);
}

static void
reader_never_passes_the_end(void **state)
{
    struct reader r = {(const uint8_t *)"\xff\xff\xff\xfeno end", 10, false};
    size_t len;

    (void)state;
    assert_null(read_value(&r, &len));
    assert_true(r.bad);
    assert_string_equal(read_string(&r, NULL), "");
    assert_int_equal(read_u32(&r), 0);
    assert_false(read_finished(&r));
}

static void
message_is_incomplete_until_its_last_byte(void **state)
{
    struct buf b = {0};
    struct request r;

    (void)state;
    put_parse(&b, "name", "SELECT $1", (const uint8_t *)"\0\0\0\x17", 1);
    for (size_t len = 0; len < buf_len(&b); len++)
        assert_int_equal(read_prefix(&b, len, &r), REQUEST_INCOMPLETE);
    assert_int_equal(read_prefix(&b, buf_len(&b), &r), REQUEST_READY);
    assert_string_equal(r.statement, "name");
    assert_string_equal(r.text, "SELECT $1");
    assert_int_equal(r.count, 1);
    assert_false(r.malformed);
    buf_free(&b);
}

static void
bad_frames_end_the_stream_and_bad_bodies_do_not(void **state)
{
    static const char *const invalid[] = {"?\0\0\0\4", "Q\0\0\0\3", "Q\x7f\0\0\0", "S\0\1\0\0"};
    struct request r;
    struct error err;

    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(invalid); i++)
        assert_int_equal(request_read((const uint8_t *)invalid[i], 5, &r, &err), REQUEST_INVALID);
    assert_int_equal(request_read((const uint8_t *)"Q\0\0\0\6ab", 7, &r, &err), REQUEST_READY);
    assert_true(r.malformed);
}

static void
long_bind_is_ready_once_its_names_have_come(void **state)
{
    struct buf b = {0};
    struct request r;

    (void)state;
    put_u8(&b, 'B');
    put_u32(&b, WHOLE_MESSAGE_LIMIT);
    put_string(&b, "portal");
    put_string(&b, "statement");
    assert_int_equal(read_prefix(&b, buf_len(&b) - 1, &r), REQUEST_INCOMPLETE);
    assert_int_equal(read_prefix(&b, buf_len(&b), &r), REQUEST_READY);
    assert_true(r.streamed);
    assert_string_equal(r.statement, "statement");
    buf_free(&b);
}

static void
bind_values_are_found_past_nulls(void **state)
{
    static const uint8_t values[] = "\0\1\0\0\0\2\xff\xff\xff\xff\0\0\0\2hi\0";
    struct buf b = {0};
    struct request r;
    size_t len;

    (void)state;
    put_bind_values(&b, "", "", values, sizeof values);
    assert_int_equal(read_prefix(&b, buf_len(&b), &r), REQUEST_READY);
    assert_null(request_value(&r, 1, &len));
    assert_memory_equal(request_value(&r, 2, &len), "hi", 2);
    assert_null(request_value(&r, 3, &len));
    buf_free(&b);
}

static void
collect(void *context, const char *name, const char *value)
{
    buf_printf(context, "[%s=%s]", name, value);
}

static void
put_login(struct buf *b, uint32_t version, const char *name, const char *value)
{
    size_t mark = put_begin(b, 0);

    put_u32(b, version);
    buf_append(b, "user\0u\0", 7);
    put_string(b, name);
    put_string(b, value);
    put_u8(b, 0);
    put_end(b, mark);
}

static void
options_are_split_as_a_server_splits_them(void **state)
{
    static const struct {
        const char *options, *settings;
        bool understood;
    } cases[] = {
        {"-c a=1  -cb=2 --c-d=x\\ y\\\\", "[a=1][b=2][c_d=x y\\]", true},
        {"-c a=1 -e", "[a=1]", false},
        {"-c", "", false},
        {"--a", "", false},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct buf packet = {0}, seen = {0};
        struct startup s;
        struct error err;

        put_login(&packet, PROTOCOL_3_0, "options", cases[i].options);
        assert_int_equal(startup_read(buf_head(&packet), buf_len(&packet), &s, &err),
                         STARTUP_LOGIN);
        assert_string_equal(s.database, "u");
        assert_int_equal(startup_settings(&s, collect, &seen), cases[i].understood);
        assert_string_equal(buf_text(&seen), cases[i].settings);
        buf_free(&packet);
        buf_free(&seen);
    }
}

static void
newer_minor_is_negotiated(void **state)
{
    struct buf packet = {0}, out = {0};
    struct startup s;
    struct error err;

    (void)state;
    put_login(&packet, PROTOCOL_3_0 | 9999, "_pq_.x", "1");
    assert_int_equal(startup_read(buf_head(&packet), buf_len(&packet), &s, &err), STARTUP_LOGIN);
    assert_int_equal(startup_negotiate(&s, &out), 2);
    assert_int_equal(buf_len(&out), 20);
    assert_memory_equal(buf_head(&out), "v\0\0\0\x13\0\3\0\2\0\0\0\1_pq_.x", 20);
    buf_free(&packet);
    buf_free(&out);
}

static void
only_an_extended_error_skips_to_sync(void **state)
{
    (void)state;
    for (const char *kind = "PBDEC"; *kind; kind++) {
        assert_int_equal(pending_match(*kind, 'E'), MATCH_FAILED);
        assert_int_equal(pending_match(*kind, 'Z'), MATCH_VIOLATION);
    }
    for (const char *kind = "QSF"; *kind; kind++) {
        assert_int_equal(pending_match(*kind, 'E'), MATCH_PART);
        assert_int_equal(pending_match(*kind, 'Z'), MATCH_DONE);
    }
    assert_int_equal(pending_match('\0', 'D'), MATCH_VIOLATION);
    assert_int_equal(pending_match('\0', 'A'), MATCH_ASYNC);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reader_never_passes_the_end),
        cmocka_unit_test(message_is_incomplete_until_its_last_byte),
        cmocka_unit_test(bad_frames_end_the_stream_and_bad_bodies_do_not),
        cmocka_unit_test(long_bind_is_ready_once_its_names_have_come),
        cmocka_unit_test(bind_values_are_found_past_nulls),
        cmocka_unit_test(options_are_split_as_a_server_splits_them),
        cmocka_unit_test(newer_minor_is_negotiated),
        cmocka_unit_test(only_an_extended_error_skips_to_sync),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
