/* test_ipc.c - messages between processes: what a receiver takes, and what it refuses */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ipc/datagram.h"
#include "net/loop.h"

#define DATAGRAM_SOCKET (SOCK_DGRAM | SOCK_NONBLOCK)

static int channel[2], connection[2];
static int received;
static bool body_is_valid;

static bool
receive(const struct ipc_message *m)
{
    received++;
    if (body_is_valid && m->fd >= 0)
        close(m->fd);
    return body_is_valid;
}

static int
set_up_all(void **state)
{
    static const struct ipc_handler handler = {2, 4, receive};

    (void)state;
    ipc_on(IPC_CANCEL, &handler);
    return !ipc_create(2, &(struct error){0}) || socketpair(AF_UNIX, DATAGRAM_SOCKET, 0, channel);
}

static int
set_up(void **state)
{
    (void)state;
    received = 0;
    body_is_valid = true;
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, connection);
}

/* Closes the test's own copy of connection[0]. No other copy may be left, here or in a queue. */
static void
assert_nothing_holds_the_connection(void)
{
    char byte;

    close(connection[0]);
    assert_int_equal(recv(connection[1], &byte, 1, 0), 0);
    close(connection[1]);
}

static struct ipc_header
header_of(enum ipc_kind kind)
{
    return (struct ipc_header){.version = IPC_VERSION, .kind = kind};
}

static const char *
next_fault(void)
{
    struct datagram d;

    assert_true(datagram_read(channel[0], &d));
    if (d.fd >= 0)
        close(d.fd);
    return d.fault ? d.fault : "none";
}

static const char *
fault_of(struct ipc_header header, int fd)
{
    static const uint8_t body[IPC_BODY_LIMIT + 1];

    assert_true(datagram_write(channel[1], &header, body, fd));
    return next_fault();
}

static void
header_is_checked(void **state)
{
    struct ipc_header good = header_of(IPC_CANCEL), h;
    int fd = connection[0];

    (void)state;
    assert_string_equal(fault_of(good, fd), "none");
    h = good, h.version++;
    assert_string_equal(fault_of(h, fd), "it has another version");
    h = good, h.kind = IPC_KIND_COUNT;
    assert_string_equal(fault_of(h, fd), "its kind is unknown");
    h = good, h.sender = IPC_SUPERVISOR;
    assert_string_equal(fault_of(h, fd), "its sender does not send that kind");
    assert_string_equal(fault_of(header_of(IPC_LISTENER), fd),
                        "its sender does not send that kind");
    h = good, h.body_len = IPC_BODY_LIMIT;
    assert_string_equal(fault_of(h, fd), "none");
    h.body_len++;
    assert_string_equal(fault_of(h, fd), "its length is wrong");
    assert_int_equal(send(channel[1], &h, sizeof h, 0), sizeof h);
    assert_string_equal(next_fault(), "its length is wrong");
    for (size_t len = 0; len < sizeof good; len++) {
        assert_int_equal(send(channel[1], &good, len, 0), len);
        assert_string_equal(next_fault(), "it is shorter than a header");
    }
    assert_nothing_holds_the_connection();
}

static void
send_copies(int count)
{
    struct ipc_header header = header_of(IPC_CANCEL);
    int fds[] = {connection[0], connection[0], connection[0]};
    size_t size = (size_t)count * sizeof(int);
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(sizeof fds)];
    } control = {
        .aligned = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&header, sizeof header},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(size)};

    memcpy(CMSG_DATA(&control.aligned), fds, size);
    assert_int_equal(sendmsg(channel[1], &message, 0), sizeof header);
}

static void
descriptors_are_checked(void **state)
{
    const char *number = "it has the wrong number of descriptors";
    const char *kind = "it has the wrong kind of descriptor";
    struct ipc_header listener = header_of(IPC_LISTENER);
    int file = open("/dev/null", O_RDONLY);

    (void)state;
    listener.sender = IPC_SUPERVISOR;
    assert_string_equal(fault_of(header_of(IPC_WAKE), -1), "none");
    assert_string_equal(fault_of(header_of(IPC_WAKE), connection[0]), number);
    assert_string_equal(fault_of(header_of(IPC_HANDOVER), -1), number);
    assert_string_equal(fault_of(header_of(IPC_HANDOVER), file), kind);
    assert_string_equal(fault_of(header_of(IPC_HANDOVER), channel[1]), kind);
    assert_string_equal(fault_of(listener, connection[0]), kind);
    for (int count = 2; count <= 3; count++) {
        send_copies(count);
        assert_string_equal(next_fault(), number);
    }
    close(file);
    assert_nothing_holds_the_connection();
}

static void
message_arrives_without_a_descriptor_that_has_no_room(void **state)
{
    struct rlimit before, none;
    struct datagram d;

    (void)state;
    send_copies(1);
    getrlimit(RLIMIT_NOFILE, &before);
    none = (struct rlimit){0, before.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);

    bool read = datagram_read(channel[0], &d);
    setrlimit(RLIMIT_NOFILE, &before);
    assert_true(read);
    assert_null(d.fault);
    assert_int_equal(d.fd, -1);
    assert_nothing_holds_the_connection();
}

static bool
send_cancel(int to, size_t len)
{
    return ipc_send(to, IPC_CANCEL, "12345", len, connection[0]);
}

/* One process plays each life of child 0 in turn, and sends to itself. */
static void
begin_life(void)
{
    loop_init();
    ipc_open(0);
}

static void
only_what_its_handler_expects_is_delivered(void **state)
{
    (void)state;
    begin_life();
    assert_false(send_cancel(1, 2));
    for (size_t len = 0; len <= 5; len++)
        assert_true(send_cancel(0, len));
    assert_true(ipc_send(0, IPC_HANDOVER, "12", 2, connection[0]));
    event_base_loop(loop_base, EVLOOP_NONBLOCK);
    assert_int_equal(received, 3);
    body_is_valid = false;
    assert_true(send_cancel(0, 2));
    ipc_close();
    assert_int_equal(received, 4);
    assert_false(send_cancel(0, 2));
    event_base_free(loop_base);
    assert_nothing_holds_the_connection();
}

static void
message_for_an_earlier_life_is_dropped(void **state)
{
    (void)state;
    begin_life();
    assert_true(send_cancel(0, 2));
    event_base_free(loop_base);
    begin_life();
    ipc_close();
    assert_int_equal(received, 0);
    event_base_free(loop_base);
    assert_nothing_holds_the_connection();
}

static void
queue_is_bounded_and_goes_with_its_child(void **state)
{
    int sent = 0;

    (void)state;
    begin_life();
    while (send_cancel(0, 2))
        assert_in_range(++sent, 1, IPC_QUEUE_BYTES / 256);
    assert_true(sent > 32);
    ipc_reclaim(0);
    assert_false(send_cancel(0, 2));
    event_base_free(loop_base);
    assert_nothing_holds_the_connection();
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(header_is_checked, set_up),
        cmocka_unit_test_setup(descriptors_are_checked, set_up),
        cmocka_unit_test_setup(message_arrives_without_a_descriptor_that_has_no_room, set_up),
        cmocka_unit_test_setup(only_what_its_handler_expects_is_delivered, set_up),
        cmocka_unit_test_setup(message_for_an_earlier_life_is_dropped, set_up),
        cmocka_unit_test_setup(queue_is_bounded_and_goes_with_its_child, set_up),
    };

    return cmocka_run_group_tests(tests, set_up_all, NULL);
}
