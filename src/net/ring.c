/* ring.c - writes to several sockets in one system call */
#include "net/ring.h"

#include <errno.h>
#include <liburing.h>
#include <sys/socket.h>

#define SEND_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL)

static struct io_uring ring;
static bool usable;

int
ring_start(void)
{
    /* A kernel that knows these flags is 6.1 or later. */
    int failure = -io_uring_queue_init(RING_SIZE, &ring,
                                       IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER |
                                           IORING_SETUP_DEFER_TASKRUN);

    usable = failure == 0;
    return failure;
}

/* Returns how many, from the first, have their results. */
static unsigned
submit(struct transfer *transfers, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct io_uring_sqe *request = io_uring_get_sqe(&ring);

        io_uring_prep_send(request, transfers[i].fd, transfers[i].bytes, transfers[i].len,
                           SEND_FLAGS);
        io_uring_sqe_set_data64(request, i);
        transfers[i].result = -EIO;
    }

    int submitted = io_uring_submit_and_wait(&ring, count);
    unsigned taken = (unsigned)MAX(submitted, 0), answered = 0;

    for (int failure = 0; answered < taken && (failure == 0 || failure == -EINTR);) {
        struct io_uring_cqe *answer;

        if ((failure = io_uring_wait_cqe(&ring, &answer)) == 0) {
            transfers[io_uring_cqe_get_data64(answer)].result = answer->res;
            io_uring_cqe_seen(&ring, answer);
            answered++;
        }
    }
    /*
     * Give the ring up: a write left in it would be made later, from a buffer that has been freed.
     */
    if (answered < count) {
        io_uring_queue_exit(&ring);
        usable = false;
    }
    return taken;
}

void
ring_send(struct transfer *transfers, unsigned count)
{
    for (unsigned i = usable && count > 1 ? submit(transfers, count) : 0; i < count; i++) {
        struct transfer *t = &transfers[i];

        t->result = send(t->fd, t->bytes, t->len, SEND_FLAGS);
        if (t->result < 0)
            t->result = -errno;
    }
}
