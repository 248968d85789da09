/* machine.h - what defaults are derived from */
#pragma once

#include "config/config.h"

struct machine {
    int cpus;        /* those this process may use: its affinity, capped by any cgroup quota */
    int descriptors; /* each process's limit, once raised */
    const char *socket_directory; /* where a local PostgreSQL keeps its socket */
};

/* The first call looks, and raises the descriptor limit. Forked processes inherit the answer. */
const struct machine *machine(void);

/* The smallest quota, in CPUs rounded up, of the groups in a /proc/PID/cgroup file. 0 if none. */
int machine_cpu_quota(const char *membership_file, const char *cgroup_root);

/* The children that new clients spread over. */
int config_working_set(const struct config *config);
/* How many clients one child has descriptors for, if each also holds a server connection. */
int config_descriptor_capacity(const struct config *config);
