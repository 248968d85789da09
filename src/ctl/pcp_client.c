/* pcp_client.c - one command over one PCP connection */
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "ctl/ctl.h"
#include "wire/message.h"

#define TIMEOUT_SECONDS 75 /* the daemon is never silent for this long */
#define READ_SIZE 65536
#define MESSAGE_LIMIT (1 << 20)

static struct {
    int fd;
    bool debug;
    struct buf in, out;
} line;

/* Leaves errno set if it fails. */
static bool
try_address(const struct sockaddr *address, socklen_t len)
{
    const struct timeval patience = {.tv_sec = TIMEOUT_SECONDS};

    line.fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (line.fd < 0)
        return false;
    setsockopt(line.fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(line.fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(line.fd, address, len) == 0)
        return true;

    int cause = errno;
    close(line.fd);
    errno = cause;
    return false;
}

static void
dial_socket(const struct invocation *call)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int len = snprintf(address.sun_path, sizeof address.sun_path, "%s/.s.PGSQL.%s", call->host,
                       call->port);

    errno = ENAMETOOLONG;
    if (len >= (int)sizeof address.sun_path ||
        !try_address((struct sockaddr *)&address, sizeof address))
        ctl_fail(EXIT_FAILURE, "could not connect to socket \"%s\": %s", address.sun_path,
                 strerror(errno));
}

static void
dial_host(const struct invocation *call)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found, *next;
    int code = getaddrinfo(call->host, call->port, &hints, &found);

    if (code != 0)
        ctl_fail(EXIT_FAILURE, "could not resolve \"%s\": %s", call->host, gai_strerror(code));
    for (next = found; next && !try_address(next->ai_addr, next->ai_addrlen);)
        next = next->ai_next;

    int cause = next ? 0 : errno;
    freeaddrinfo(found);
    if (cause)
        ctl_fail(EXIT_FAILURE, "could not connect to \"%s\", port %s: %s", call->host, call->port,
                 strerror(cause));
}

static void
dial(const struct invocation *call)
{
    if (call->host[0] == '/')
        dial_socket(call);
    else
        dial_host(call);
}

static void
send_output(void)
{
    if (line.debug)
        fprintf(stderr, "DEBUG: sent %c, %zu bytes\n", *buf_head(&line.out), buf_len(&line.out));
    while (buf_len(&line.out) > 0) {
        ssize_t sent = send(line.fd, buf_head(&line.out), buf_len(&line.out), MSG_NOSIGNAL);

        if (sent < 0)
            ctl_fail(EXIT_FAILURE, "could not send to the daemon: %s", strerror(errno));
        buf_consume(&line.out, (size_t)sent);
    }
}

static _Noreturn void
fail_bad_reply(void)
{
    ctl_fail(EXIT_FAILURE, "the reply makes no sense: is this pgproxy's pcp_port?");
}

static _Noreturn void
report_refusal(const struct message *m)
{
    const char *detail = error_field(m, 'D');

    fprintf(stderr, "%s:  %s\n", error_field(m, 'S'), error_field(m, 'M'));
    if (detail[0])
        fprintf(stderr, "DETAIL:  %s\n", detail + (detail[0] == ' '));
    exit(EXIT_FAILURE);
}

/* The body is valid until the next call. */
static struct reader
receive(char type)
{
    struct message m;

    for (enum frame frame; (frame = message_peek(&line.in, &m)) != FRAME_WHOLE;) {
        if (frame == FRAME_BAD || (frame == FRAME_PART && m.size > MESSAGE_LIMIT))
            fail_bad_reply();

        ssize_t got = recv(line.fd, buf_reserve(&line.in, READ_SIZE), READ_SIZE, 0);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            ctl_fail(EXIT_FAILURE, "no reply from the daemon: %s",
                     got == 0 ? "it closed the connection"
                              : strerror(errno == EAGAIN ? ETIMEDOUT : errno));
        buf_commit(&line.in, (size_t)got);
    }
    buf_consume(&line.in, m.size);
    if (line.debug)
        fprintf(stderr, "DEBUG: received %c, %u bytes\n", m.type, m.size);
    if (m.type == 'E')
        report_refusal(&m);
    if (m.type != type)
        fail_bad_reply();
    return message_body(&m);
}

static struct reader
ask(char type, char reply)
{
    put_empty(&line.out, type);
    send_output();
    return receive(reply);
}

static void
log_in(const struct invocation *call)
{
    char stored[MD5_HEX_SIZE] = "", token[MD5_HEX_SIZE];

    dial(call);

    struct reader r = ask('Y', 'y');
    if (strcmp(read_string(&r, NULL), "trust") != 0) {
        /* The daemon limits the time for a login, so it would not wait while a password is typed.
         */
        close(line.fd);

        char *password = password_find(call);
        pcp_digest(password, NULL, 0, stored);
        free(password);
        dial(call);
    }
    r = ask('M', 'm');

    const uint8_t *salt = read_bytes(&r, PCP_SALT_SIZE);
    if (!salt)
        fail_bad_reply();
    pcp_token(stored, call->user, salt, token);

    size_t mark = put_begin(&line.out, 'R');
    put_string(&line.out, call->user);
    put_string(&line.out, token);
    put_end(&line.out, mark);
    send_output();
    receive('r');
}

static void
take_view(struct answer *answer, struct reader *r)
{
    size_t len;
    const char *name = read_string(r, &len);
    const struct verb *view = verb_named(name, len);

    if (!view || answer->part_count == MAX_PARTS)
        fail_bad_reply();

    struct part *part = &answer->parts[answer->part_count++];
    part->view = view;
    part->columns = xstrdup(read_string(r, NULL));
    report_columns(part->columns, &part->table);
    if (part->table.column_count == 0 || part->table.column_count > MAX_COLUMNS)
        fail_bad_reply();
}

static void
take_row(struct answer *answer, struct reader *r)
{
    if (answer->part_count == 0)
        fail_bad_reply();

    struct table *t = &answer->parts[answer->part_count - 1].table;
    for (unsigned i = 0; i < t->column_count; i++)
        table_cell(t, "%s", read_string(r, NULL));
}

void
pcp_client_run(const struct invocation *call, struct answer *answer)
{
    line.debug = call->debug;
    log_in(call);

    size_t mark = put_begin(&line.out, 'Q');
    buf_append(&line.out, buf_head(&call->request_body), buf_len(&call->request_body));
    put_end(&line.out, mark);
    send_output();
    for (;;) {
        struct reader r = receive('q');
        const char *tag = read_string(&r, NULL);

        if (strcmp(tag, PCP_COMPLETE) == 0)
            break;
        if (strcmp(tag, "View") == 0)
            take_view(answer, &r);
        else if (strcmp(tag, "Row") == 0)
            take_row(answer, &r);
        else if (strcmp(tag, "Progress") == 0)
            fprintf(stderr, "%s\n", read_string(&r, NULL));
        else if (strcmp(tag, "Result") == 0 && !answer->result)
            answer->result = xstrdup(read_string(&r, NULL));
    }
    if (!answer->result && answer->part_count == 0)
        fail_bad_reply();
    close(line.fd);
}
