/* listeners.h - the listening sockets. The supervisor opens them for the other processes. */
#pragma once

#include "base/error.h"

#define MAX_LISTENERS 64

enum service {
    SERVICE_CLIENTS,
    SERVICE_PCP,
    SERVICE_HTTP,
};

MUST_CHECK bool listeners_open(struct error *err);
/* These two are about the sockets for clients. */
int listeners_count(void);
int listeners_fd(int index);
/* Fills fds with the sockets of a service, and returns how many they are. */
int listeners_of(enum service service, int fds[MAX_LISTENERS]);
void listeners_log(void);
/* Applies the keepalive settings again, after a reload. */
void listeners_tune(void);
/* Whether a connection is waiting to be accepted. */
bool listeners_backlogged(void);

/*
 * In the supervisor, now and then. Keeps the socket files from being cleaned away. A socket cannot
 * be bound twice, so one whose file has gone is replaced, and the new one is sent to the others.
 */
void listeners_maintain(void);
/* In a child or the admin process, before ipc_open(): takes the replacements that it is sent. */
void listeners_follow(int ipc_address);

/* Refuses further connections, in every process at once, and removes the socket files. */
void listeners_stop(void);
/* Closes this process's copies, but for the services that it gives. */
void listeners_keep(bool for_clients, bool for_admin);
