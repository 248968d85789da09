/* listener.c - one listening socket, made anew or taken from the predecessor in an upgrade */
#include "process/listener.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/directory.h"
#include "config/settings.h"
#include "net/loop.h"
#include "net/socket.h"

#define BACKLOG 65535 /* the kernel caps it at net.core.somaxconn */

/* The predecessor's sockets. One that a listener has taken is -1 here. */
static int inherited[MAX_LISTENERS], inherited_count;

void
listener_describe(const struct listener *listener, struct buf *out)
{
    char host[ADDRESS_TEXT_SIZE];
    int port = address_text(&listener->address.any, host);

    if (listener_has_file(listener))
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

    listener_describe(listener, &where);
    error_set(err, SQLSTATE_SYSTEM_ERROR, "could not listen on %s: %s", buf_text(&where),
              strerror(cause));
    if (cause == EADDRINUSE)
        error_hint(err, "Is another pgproxy or PostgreSQL using that port?");
    buf_free(&where);
    errno = cause;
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
has_address(int fd, const struct listener *wanted)
{
    struct listener found = {.len = sizeof found.address};

    if (getsockname(fd, &found.address.any, &found.len) != 0 ||
        found.address.any.sa_family != wanted->address.any.sa_family)
        return false;
    if (found.address.any.sa_family == AF_UNIX)
        return strcmp(found.address.local.sun_path, wanted->address.local.sun_path) == 0;
    return found.len == wanted->len && memcmp(&found.address, &wanted->address, found.len) == 0;
}

void
listeners_inherit(int fd)
{
    inherited[inherited_count++] = fd;
}

uint64_t
listeners_inherited(void)
{
    uint64_t used = 0;

    for (int i = 0; i < inherited_count; i++) {
        if (inherited[i] < 0)
            used |= (uint64_t)1 << i;
        else
            close(inherited[i]);
    }
    inherited_count = 0;
    return used;
}

static bool
take_inherited(struct listener *listener)
{
    struct stat file;

    for (int i = 0; i < inherited_count && !listener->lent; i++) {
        if (inherited[i] < 0 || !has_address(inherited[i], listener))
            continue;
        listener->fd = inherited[i];
        listener->lent = true;
        inherited[i] = -1;
    }
    if (listener->lent && listener_has_file(listener) &&
        lstat(listener->address.local.sun_path, &file) == 0 && S_ISSOCK(file.st_mode)) {
        listener->device = file.st_dev;
        listener->inode = file.st_ino;
    }
    return listener->lent;
}

static void
share_ports(int fd, int on)
{
    setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    for (int i = 0; i < inherited_count; i++)
        setsockopt(inherited[i], SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
}

/* The predecessor may have the port on one address and we want it on all, or the other way round.
 */
static bool
bind_and_listen(const struct listener *listener)
{
    if (bind(listener->fd, &listener->address.any, listener->len) == 0)
        return listen(listener->fd, BACKLOG) == 0;
    if (errno != EADDRINUSE || inherited_count == 0 || listener_has_file(listener))
        return false;
    share_ports(listener->fd, 1);

    bool listens = bind(listener->fd, &listener->address.any, listener->len) == 0 &&
                   listen(listener->fd, BACKLOG) == 0;
    share_ports(listener->fd, 0);
    errno = EADDRINUSE;
    return listens;
}

/* Sets its fd. */
static bool
begin_listening(struct listener *listener, struct error *err)
{
    int family = listener->address.any.sa_family;

    listener->fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener->fd < 0)
        return fail_to_listen(listener, err);
    if (family != AF_UNIX)
        prepare_tcp(listener->fd, family);
    if (!bind_and_listen(listener)) {
        fail_to_listen(listener, err);
        close(listener->fd);
        return false;
    }
    return true;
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

/* As begin_listening(), and notes which file it has made. */
static bool
begin_listening_at_path(struct listener *listener, struct error *err)
{
    const char *path = listener->address.local.sun_path;
    struct stat file;

    remove_if_stale(listener);

    mode_t old_mask = umask(0177); /* nobody else gets in before the permissions are set */
    bool begun = begin_listening(listener, err);
    umask(old_mask);
    if (!begun)
        return false;
    if (lstat(path, &file) != 0) {
        fail_to_listen(listener, err);
    } else if (set_access(path, err)) {
        listener->device = file.st_dev;
        listener->inode = file.st_ino;
        return true;
    }
    unlink(path);
    close(listener->fd);
    return false;
}

bool
listener_open(struct listener *listener, struct error *err)
{
    if (take_inherited(listener))
        return true;
    return listener_has_file(listener) ? begin_listening_at_path(listener, err)
                                       : begin_listening(listener, err);
}

/* The socket keeps its file's inode in use, so no other file can have that number. */
bool
listener_file_is_in_place(const struct listener *listener)
{
    struct stat file;

    return listener_has_file(listener) && lstat(listener->address.local.sun_path, &file) == 0 &&
           file.st_dev == listener->device && file.st_ino == listener->inode;
}

bool
listener_replace(struct listener *listener, struct error *err)
{
    struct listener fresh = *listener;

    errno = directory_restore_parent(listener->address.local.sun_path);
    if (errno)
        return fail_to_listen(listener, err);
    if (!begin_listening_at_path(&fresh, err))
        return false;
    close(listener->fd);
    *listener = fresh;
    listener->generation++;
    return true;
}

void
listener_take_replacement(struct listener *listener, int fd, uint32_t generation)
{
    loop_replace_fd(listener->fd, fd);
    listener->generation = generation;
}

/* A socket cannot be told to go back to the system's values, so they are read from a new one. */
void
listener_tune(const struct listener *listener)
{
    static const int options[] = {TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_USER_TIMEOUT};
    int family = listener->address.any.sa_family;
    int fresh = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fresh < 0)
        return;
    socket_tune(fresh, family);
    for (size_t i = 0; i < ARRAY_LEN(options); i++) {
        int value;
        socklen_t len = sizeof value;

        if (getsockopt(fresh, IPPROTO_TCP, options[i], &value, &len) == 0)
            setsockopt(listener->fd, IPPROTO_TCP, options[i], &value, len);
    }
    close(fresh);
}

void
listener_stop(struct listener *listener)
{
    if (!listener->lent && listener_file_is_in_place(listener))
        unlink(listener->address.local.sun_path);
    if (!listener->lent)
        shutdown(listener->fd, SHUT_RDWR);
    close(listener->fd);
}

/* Either kind can be opened again: one by listen(), and the other as any whose file has gone. */
void
listener_yield(struct listener *listener, bool taken)
{
    listener->lent = true;
    if (taken)
        return;
    if (!listener_has_file(listener))
        shutdown(listener->fd, SHUT_RD);
    else if (listener_file_is_in_place(listener))
        unlink(listener->address.local.sun_path);
}

bool
listener_take_back(struct listener *listener, struct error *err)
{
    listener->lent = false;
    return listen(listener->fd, BACKLOG) == 0 || fail_to_listen(listener, err);
}

bool
listener_take_over(struct listener *listener, struct error *err)
{
    bool was_lent = listener->lent;

    listener->lent = false;
    return !was_lent || !listener_file_is_in_place(listener) ||
           set_access(listener->address.local.sun_path, err);
}
