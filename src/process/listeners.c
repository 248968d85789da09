/* listeners.c - TCP and Unix listening sockets */
#include "process/listeners.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "config/settings.h"
#include "net/socket.h"

#define BACKLOG 65535 /* the kernel caps it at net.core.somaxconn */

static struct listener {
    int fd;
    socklen_t len;
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_storage storage;
    } address;
} listeners[MAX_LISTENERS];
static int count;

static void
describe(const struct listener *listener, struct buf *out)
{
    char host[ADDRESS_TEXT_SIZE];
    int port = address_text(&listener->address.any, host);

    if (listener->address.any.sa_family == AF_UNIX)
        buf_printf(out, "socket \"%s\"", listener->address.local.sun_path);
    else
        buf_printf(out, "address %s, port %d", host, port);
}

/* Leaves errno as it was. */
static bool
fail_to_listen(const struct listener *listener, struct error *err)
{
    struct buf where = {0};
    int cause = errno;

    describe(listener, &where);
    error_set(err, SQLSTATE_SYSTEM_ERROR, "could not listen on %s: %s", buf_text(&where),
              strerror(cause));
    if (cause == EADDRINUSE)
        error_hint(err, "Is another pgproxy or PostgreSQL using port %d?", conf->port);
    buf_free(&where);
    errno = cause;
    return false;
}

static bool
already_open(const struct listener *listener)
{
    for (int i = 0; i < count; i++)
        if (listeners[i].len == listener->len &&
            memcmp(&listeners[i].address, &listener->address, listener->len) == 0)
            return true;
    return false;
}

static void
prepare_tcp(int fd, int family)
{
    int on = 1;

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    /* Clients speak first, so waking at their first packet saves a wake-up. It waits a second. */
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &on, sizeof on);
    socket_tune(fd, family);
}

static bool
add(struct listener listener, struct error *err)
{
    int family = listener.address.any.sa_family;

    if (count == MAX_LISTENERS) {
        errno = EMFILE;
        return error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "there are more than %d listeners",
                         MAX_LISTENERS);
    }
    listener.fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener.fd < 0)
        return fail_to_listen(&listener, err);
    if (family != AF_UNIX)
        prepare_tcp(listener.fd, family);
    if (bind(listener.fd, &listener.address.any, listener.len) != 0 ||
        listen(listener.fd, BACKLOG) != 0) {
        fail_to_listen(&listener, err);
        close(listener.fd);
        return false;
    }
    listeners[count++] = listener;
    return true;
}

/* A name may have an address in a family that this machine lacks; one that works is enough. */
static bool
open_host(const char *host, struct error *err)
{
    struct addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM}, *found;
    char port[8];
    bool opened = false;

    snprintf(port, sizeof port, "%d", conf->port);

    int code = getaddrinfo(strcmp(host, "*") == 0 ? NULL : host, port, &hints, &found);
    if (code != 0)
        return error_set(err, SQLSTATE_CONFIG_FILE_ERROR,
                         "could not resolve \"%s\" in listen_addresses: %s", host,
                         gai_strerror(code));
    for (const struct addrinfo *next = found; next; next = next->ai_next) {
        struct listener listener = {.len = next->ai_addrlen};

        memcpy(&listener.address, next->ai_addr, next->ai_addrlen);
        if (already_open(&listener) || add(listener, err)) {
            opened = true;
        } else if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT) {
            opened = false;
            break;
        }
    }
    freeaddrinfo(found);
    return opened;
}

static void
remove_if_stale(const struct listener *listener)
{
    struct stat status;

    if (lstat(listener->address.local.sun_path, &status) != 0 || !S_ISSOCK(status.st_mode))
        return;

    int fd = socket_connect(&listener->address.any, listener->len);
    if (fd >= 0)
        close(fd);
    else if (errno == ECONNREFUSED)
        unlink(listener->address.local.sun_path);
}

static bool
set_access(const char *path, struct error *err)
{
    const char *name = conf->unix_socket_group;
    const struct group *group = name[0] ? getgrnam(name) : NULL;
    int id = group ? (int)group->gr_gid : -1;

    if (name[0] && !group && !parse_integer(name, 0, INT_MAX, &id, err))
        return error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "unix_socket_group \"%s\" does not exist",
                         name);
    if (lchown(path, (uid_t)-1, (gid_t)id) != 0 ||
        chmod(path, (mode_t)conf->unix_socket_permissions) != 0)
        return error_set(err, SQLSTATE_SYSTEM_ERROR,
                         "could not set the group and permissions of \"%s\": %s", path,
                         strerror(errno));
    return true;
}

static bool
open_directory(const char *directory, struct error *err)
{
    struct listener listener = {.len = sizeof(struct sockaddr_un)};
    struct sockaddr_un *local = &listener.address.local;
    bool absolute = directory[0] == '/';
    int len = snprintf(local->sun_path, sizeof local->sun_path, "%s%s%s/.s.PGSQL.%d",
                       absolute ? "" : conf->directory, absolute ? "" : "/", directory, conf->port);

    local->sun_family = AF_UNIX;
    if (len >= (int)sizeof local->sun_path)
        return error_set(err, SQLSTATE_CONFIG_FILE_ERROR,
                         "the path of a socket in \"%s\" would be longer than %zu bytes", directory,
                         sizeof local->sun_path - 1);
    if (already_open(&listener))
        return true;
    remove_if_stale(&listener);

    mode_t old_mask = umask(0177); /* nobody else gets in before the permissions are set */
    bool added = add(listener, err);
    umask(old_mask);
    return added && set_access(local->sun_path, err);
}

static bool
open_hosts(const struct string_list *hosts, struct error *err)
{
    for (size_t i = 0; i < hosts->count; i++)
        if (strcmp(hosts->items[i], "*") == 0)
            return open_host("*", err);
    for (size_t i = 0; i < hosts->count; i++)
        if (!open_host(hosts->items[i], err))
            return false;
    return true;
}

bool
listeners_open(struct error *err)
{
    bool opened = open_hosts(&conf->listen_addresses, err);

    for (size_t i = 0; opened && i < conf->unix_socket_directories.count; i++)
        opened = open_directory(conf->unix_socket_directories.items[i], err);
    if (!opened)
        listeners_stop();
    return opened;
}

int
listeners_count(void)
{
    return count;
}

int
listeners_fd(int index)
{
    return listeners[index].fd;
}

void
listeners_log(void)
{
    for (int i = 0; i < count; i++) {
        struct buf where = {0};

        describe(&listeners[i], &where);
        log_at(LEVEL_LOG, "listening on %s", buf_text(&where));
        buf_free(&where);
    }
}

void
listeners_tune(void)
{
    for (int i = 0; i < count; i++)
        socket_tune(listeners[i].fd, listeners[i].address.any.sa_family);
}

bool
listeners_backlogged(void)
{
    struct pollfd watched[MAX_LISTENERS];

    for (int i = 0; i < count; i++)
        watched[i] = (struct pollfd){.fd = listeners[i].fd, .events = POLLIN};
    return poll(watched, (nfds_t)count, 0) > 0;
}

void
listeners_stop(void)
{
    for (int i = 0; i < count; i++) {
        if (listeners[i].address.any.sa_family == AF_UNIX)
            unlink(listeners[i].address.local.sun_path);
        shutdown(listeners[i].fd, SHUT_RDWR);
    }
    listeners_close();
}

void
listeners_close(void)
{
    while (count > 0)
        close(listeners[--count].fd);
}
