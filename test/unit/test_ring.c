/* test_ring.c - writes to several sockets have the same results with io_uring and without */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#include "net/ring.h"

enum {
    FULL,
    CLOSED,
    TOO_LONG,
    FIRST_ORDINARY
};

static uint8_t bytes[4 << 20];

static void
test_each_write_has_its_own_result(void **state)
{
    struct transfer transfers[RING_SIZE];
    int pairs[RING_SIZE][2];
    uint8_t got[RING_SIZE];

    (void)state;
    for (int i = 0; i < RING_SIZE; i++) {
        /* No write may wait, even for a socket that blocks. */
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[i]), 0);
        bytes[i] = (uint8_t)i;
        transfers[i] = (struct transfer){pairs[i][0], bytes + i, (size_t)i + 1, 0};
    }
    while (send(pairs[FULL][0], bytes, sizeof bytes, MSG_DONTWAIT) > 0)
        continue;
    shutdown(pairs[CLOSED][1], SHUT_RDWR);
    transfers[TOO_LONG].len = sizeof bytes - TOO_LONG;

    ring_send(transfers, RING_SIZE);
    assert_int_equal(transfers[FULL].result, -EAGAIN);
    assert_int_equal(transfers[CLOSED].result, -EPIPE);
    assert_in_range(transfers[TOO_LONG].result, 1, transfers[TOO_LONG].len - 1);
    for (int i = FIRST_ORDINARY; i < RING_SIZE; i++) {
        assert_int_equal(transfers[i].result, i + 1);
        assert_int_equal(recv(pairs[i][1], got, sizeof got, MSG_DONTWAIT), i + 1);
        assert_int_equal(got[0], i);
    }
    for (int i = 0; i < RING_SIZE; i++) {
        close(pairs[i][0]);
        close(pairs[i][1]);
    }
}

static void
test_the_same_through_io_uring(void **state)
{
    if (ring_start() != 0)
        skip();
    for (int round = 0; round < 3; round++)
        test_each_write_has_its_own_result(state);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_write_has_its_own_result),
        cmocka_unit_test(test_the_same_through_io_uring),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
