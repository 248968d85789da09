/* machine.c - usable CPUs and descriptors */
#include "config/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define MOST_DESCRIPTORS (1 << 20) /* the kernel's usual fs.nr_open */
#define OWN_DESCRIPTORS 64         /* listeners, the log, the event loop, a reserve */
#define OWN_CHILD_SOCKETS 16       /* of those 64, the ones for sockets to other children */
#define DEBIAN_SOCKET_DIRECTORY "/var/run/postgresql"

/* Reads up to two numbers from a file's first line. Those that are not there are 0. */
static void
read_numbers(const char *directory, const char *name, long numbers[2])
{
    char path[PATH_MAX], line[64] = "", *rest;

    snprintf(path, sizeof path, "%s/%s", directory, name);

    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    numbers[0] = strtol(line, &rest, 10);
    numbers[1] = strtol(rest, NULL, 10);
}

static int
group_quota(const char *directory)
{
    long quota[2], period[2];

    read_numbers(directory, "cpu.max", quota);
    period[0] = quota[1];
    if (quota[0] <= 0) { /* cgroup version 1 */
        read_numbers(directory, "cpu.cfs_quota_us", quota);
        read_numbers(directory, "cpu.cfs_period_us", period);
    }
    if (quota[0] <= 0 || period[0] <= 0)
        return 0;
    return (int)MIN((quota[0] - 1) / period[0] + 1, CPU_SETSIZE);
}

static int
tighter(int a, int b)
{
    return a && b ? MIN(a, b) : a + b;
}

/* A parent's quota binds too. In a container the group's own directory may be the mount point. */
static int
ancestry_quota(const char *root, const char *controller, char *group)
{
    int quota = 0;

    for (;;) {
        char directory[PATH_MAX];
        char *slash = strrchr(group, '/');

        snprintf(directory, sizeof directory, "%s/%s%s", root, controller, group);
        quota = tighter(quota, group_quota(directory));
        if (!slash)
            return quota;
        *slash = '\0';
    }
}

int
machine_cpu_quota(const char *membership_file, const char *cgroup_root)
{
    FILE *file = fopen(membership_file, "re");
    char line[PATH_MAX];
    int quota = 0;

    if (!file)
        return 0;
    while (fgets(line, sizeof line, file)) {
        char *group = line; /* id:controllers:group */

        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");

        const char *controllers = strsep(&group, ":");
        if (group && (!*controllers || strstr(controllers, "cpu")))
            quota = tighter(quota, ancestry_quota(cgroup_root, controllers, group));
    }
    fclose(file);
    return quota;
}

static int
usable_cpus(void)
{
    cpu_set_t allowed;
    int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                   ? CPU_COUNT(&allowed)
                   : (int)sysconf(_SC_NPROCESSORS_ONLN);

    return tighter(MAX(cpus, 1), machine_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup"));
}

static int
raise_descriptor_limit(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);

    struct rlimit raised = {MIN(limit.rlim_max, MOST_DESCRIPTORS), limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    return (int)MIN(limit.rlim_cur, MOST_DESCRIPTORS);
}

const struct machine *
machine(void)
{
    static struct machine facts;

    if (!facts.cpus) {
        facts.cpus = usable_cpus();
        facts.descriptors = raise_descriptor_limit();
        facts.socket_directory =
            access(DEBIAN_SOCKET_DIRECTORY, X_OK) == 0 ? DEBIAN_SOCKET_DIRECTORY : "/tmp";
    }
    return &facts;
}

static bool
has_local_node(const struct config *config)
{
    for (int id = 0; id < config->node_count; id++) {
        const char *host = config->nodes[id].hostname;

        if (config->nodes[id].configured &&
            (host[0] == '/' || strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0 ||
             strcmp(host, "localhost") == 0))
            return true;
    }
    return false;
}

/*
 * A server spends several times the proxy's CPU on a query. Where the two share a machine, a child
 * for every CPU only means more wake-ups, each with less to do.
 */
int
config_working_set(const struct config *config)
{
    int cpus = machine()->cpus;

    if (config->children_derived && has_local_node(config))
        cpus = (cpus + 1) / 2;
    return MIN(cpus, config->num_init_children);
}

int
config_descriptor_capacity(const struct config *config)
{
    int own = OWN_DESCRIPTORS + MAX(config->num_init_children - OWN_CHILD_SOCKETS, 0);

    return MAX((machine()->descriptors - own) / 2, 1);
}
