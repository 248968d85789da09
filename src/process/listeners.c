/* listeners.c - which sockets the settings ask for, and this process's table of them */
#include "process/listeners.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/directory.h"
#include "base/log.h"
#include "config/settings.h"
#include "process/listener.h"

#define DEFAULT_PCP_PORT 9898

/* Where one service listens. */
struct plan {
    enum service service;
    int port;
    const char *hosts_setting;
    const struct string_list *hosts, *directories;
};

static struct listener listeners[MAX_LISTENERS]; /* those for clients come first */
static int count, client_count;
static struct error pcp_failure; /* kept until there is a log */

static bool
already_open(const struct listener *listener)
{
    for (int i = 0; i < count; i++)
        if (listeners[i].service == listener->service && listeners[i].len == listener->len &&
            memcmp(&listeners[i].address, &listener->address, listener->len) == 0)
            return true;
    return false;
}

static bool
add(struct listener listener, struct error *err)
{
    if (count == MAX_LISTENERS) {
        errno = EMFILE;
        return error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "there are more than %d listeners",
                         MAX_LISTENERS);
    }
    if (!listener_open(&listener, err))
        return false;
    listener.id = (uint32_t)count;
    listeners[count++] = listener;
    return true;
}

/* A name may have an address in a family that this machine lacks; one that works is enough. */
static bool
open_host(const struct plan *plan, const char *host, struct error *err)
{
    struct addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM}, *found;
    char port[8];
    bool opened = false;

    snprintf(port, sizeof port, "%d", plan->port);

    int code = getaddrinfo(strcmp(host, "*") == 0 ? NULL : host, port, &hints, &found);
    if (code != 0)
        return error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "could not resolve \"%s\" in %s: %s",
                         host, plan->hosts_setting, gai_strerror(code));
    for (const struct addrinfo *next = found; next; next = next->ai_next) {
        struct listener listener = {.service = plan->service, .len = next->ai_addrlen};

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

static bool
open_directory(const struct plan *plan, const char *directory, struct error *err)
{
    struct listener listener = {.service = plan->service, .len = sizeof(struct sockaddr_un)};
    struct sockaddr_un *local = &listener.address.local;
    bool absolute = directory[0] == '/';
    int len = snprintf(local->sun_path, sizeof local->sun_path, "%s%s%s/.s.PGSQL.%d",
                       absolute ? "" : conf->directory, absolute ? "" : "/", directory, plan->port);

    local->sun_family = AF_UNIX;
    if (len >= (int)sizeof local->sun_path)
        return error_set(err, SQLSTATE_CONFIG_FILE_ERROR,
                         "the path of a socket in \"%s\" would be longer than %zu bytes", directory,
                         sizeof local->sun_path - 1);
    if (already_open(&listener))
        return true;
    directory_remember_parent(local->sun_path);
    return add(listener, err);
}

static bool
open_hosts(const struct plan *plan, struct error *err)
{
    const struct string_list *hosts = plan->hosts;

    for (size_t i = 0; i < hosts->count; i++)
        if (strcmp(hosts->items[i], "*") == 0)
            return open_host(plan, "*", err);
    for (size_t i = 0; i < hosts->count; i++)
        if (!open_host(plan, hosts->items[i], err))
            return false;
    return true;
}

static void
stop_from(int first)
{
    while (count > first)
        listener_stop(&listeners[--count]);
    client_count = MIN(client_count, count);
}

/* All of the service's sockets, or none. */
static bool
open_service(const struct plan *plan, struct error *err)
{
    int first = count;
    bool opened = open_hosts(plan, err);

    for (size_t i = 0; opened && plan->directories && i < plan->directories->count; i++)
        opened = open_directory(plan, plan->directories->items[i], err);
    if (!opened)
        stop_from(first);
    return opened;
}

bool
listeners_open(struct error *err)
{
    const struct plan clients = {SERVICE_CLIENTS, conf->port, "listen_addresses",
                                 &conf->listen_addresses, &conf->unix_socket_directories};
    const struct plan pcp = {SERVICE_PCP, conf->pcp_port, "pcp_listen_addresses",
                             &conf->pcp_listen_addresses, &conf->pcp_socket_dir};
    const struct plan http = {SERVICE_HTTP, conf->http_port, "http_listen_addresses",
                              &conf->http_listen_addresses, NULL};
    bool opened = open_service(&clients, err);

    socket_files_create();
    client_count = count;
    opened = opened && (!http.port || open_service(&http, err));
    /* A second proxy on one machine should start without having to think of this port. */
    if (opened && pcp.port && !open_service(&pcp, err)) {
        opened = pcp.port == DEFAULT_PCP_PORT;
        error_set(&pcp_failure, err->sqlstate, "running with no PCP port: %s", err->message);
        error_hint(&pcp_failure, "Set pcp_port to a free port, or to 0 for none.");
    }
    if (!opened)
        listeners_stop();
    return opened;
}

int
listeners_of(enum service service, int fds[MAX_LISTENERS])
{
    int found = 0;

    for (int i = 0; i < count; i++)
        if (listeners[i].service == service)
            fds[found++] = listeners[i].fd;
    return found;
}

struct listener *
listeners_at(int index)
{
    return index < count ? &listeners[index] : NULL;
}

int
listeners_count(void)
{
    return client_count;
}

int
listeners_fd(int index)
{
    return listeners[index].fd;
}

void
listeners_log(void)
{
    static const char *const purposes[] = {
        [SERVICE_CLIENTS] = "", [SERVICE_PCP] = " for PCP", [SERVICE_HTTP] = " for HTTP"};

    if (pcp_failure.message[0])
        log_failure(LEVEL_WARNING, NULL, &pcp_failure);
    for (int i = 0; i < count; i++) {
        struct buf where = {0};

        listener_describe(&listeners[i], &where);
        log_at(LEVEL_LOG, "listening%s on %s", purposes[listeners[i].service], buf_text(&where));
        buf_free(&where);
    }
}

void
listeners_tune(void)
{
    for (int i = 0; i < count; i++)
        if (!listener_has_file(&listeners[i]))
            listener_tune(&listeners[i]);
}

bool
listeners_backlogged(void)
{
    struct pollfd watched[MAX_LISTENERS];

    for (int i = 0; i < client_count; i++)
        watched[i] = (struct pollfd){.fd = listeners[i].fd, .events = POLLIN};
    return poll(watched, (nfds_t)client_count, 0) > 0;
}

void
listeners_stop(void)
{
    stop_from(0);
}

void
listeners_keep(bool for_clients, bool for_admin)
{
    int kept = 0;

    for (int i = 0; i < count; i++) {
        if (listeners[i].service == SERVICE_CLIENTS ? for_clients : for_admin)
            listeners[kept++] = listeners[i];
        else
            close(listeners[i].fd);
    }
    count = kept;
    client_count = for_clients ? client_count : 0;
}

int
listeners_all(int fds[MAX_LISTENERS])
{
    for (int i = 0; i < count; i++)
        fds[i] = listeners[i].fd;
    return count;
}

void
listeners_yield(uint64_t kept)
{
    for (int i = 0; i < count; i++)
        listener_yield(&listeners[i], kept >> i & 1);
}

void
listeners_take_back(void)
{
    struct error err;

    for (int i = 0; i < count; i++)
        if (!listener_take_back(&listeners[i], &err))
            log_failure(LEVEL_ERROR, NULL, &err);
}

void
listeners_take_over(void)
{
    struct error err;

    for (int i = 0; i < count; i++)
        if (!listener_take_over(&listeners[i], &err))
            log_failure(LEVEL_WARNING, NULL, &err);
    listeners_tune();
}
