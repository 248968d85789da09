/* daemon.c - leaving the terminal, and the pid file */
#include "process/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "config/config.h"

#define READY_SIGNAL SIGUSR2
#define EXIT_POLL_MS 10

static pid_t waiting_command;
static int pid_file = -1;

void
daemon_guard_descriptors(void)
{
    int fd;

    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

static void
await_daemon(pid_t daemon, const sigset_t *news)
{
    for (;;) {
        if (sigwaitinfo(news, NULL) == READY_SIGNAL)
            _exit(EXIT_SUCCESS);
        if (waitpid(daemon, NULL, WNOHANG) != 0) {
            fputs("pgproxy: the daemon did not start\n", stderr);
            _exit(EXIT_FAILURE);
        }
    }
}

bool
daemon_keeps_stderr(void)
{
    struct stat status;

    return fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode);
}

void
daemon_detach(void)
{
    sigset_t news, old;

    sigemptyset(&news);
    sigaddset(&news, READY_SIGNAL);
    sigaddset(&news, SIGCHLD);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &news, &old);
    waiting_command = getpid();

    pid_t daemon = fork();
    if (daemon < 0) {
        log_at(LEVEL_FATAL, "could not fork: %s", strerror(errno));
        exit(EXIT_FAILURE);
    }
    if (daemon > 0)
        await_daemon(daemon, &news);
    sigprocmask(SIG_SETMASK, &old, NULL);
    setsid();
}

void
daemon_close_streams(void)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (null < 0)
        return;
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    if (!daemon_keeps_stderr())
        dup2(null, STDERR_FILENO);
    close(null);
}

void
daemon_ready(void)
{
    if (waiting_command && getppid() == waiting_command)
        kill(waiting_command, READY_SIGNAL);
}

/* The pid is 0 if the holder is in another pid namespace. */
static bool
lock_holder(int fd, pid_t *pid)
{
    struct flock lock = {.l_type = F_WRLCK};
    bool held = fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;

    *pid = lock.l_pid;
    return held;
}

static int
open_pid_file(const char *path)
{
    int flags = O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    int fd = open(path, flags, 0644);
    char directory[PATH_MAX];

    if (fd >= 0 || errno != ENOENT)
        return fd;
    snprintf(directory, sizeof directory, "%.*s", (int)(strrchr(path, '/') - path), path);
    return mkdir(directory, 0755) == 0 ? open(path, flags, 0644) : -1;
}

static bool
cannot_write(const char *path, const char *reason, struct error *err)
{
    error_set(err, SQLSTATE_SYSTEM_ERROR, "could not write pid file \"%s\": %s", path, reason);
    error_hint(err, "The stop and reload commands need it; signals do not. See pid_file_name.");
    if (conf->pid_file_optional)
        log_failure(LEVEL_WARNING, NULL, err);
    return conf->pid_file_optional;
}

bool
pid_file_create(struct error *err)
{
    const char *path = conf->pid_file_name;
    int fd = open_pid_file(path);
    struct stat status;
    const char *failure = NULL;
    pid_t holder;

    if (fd < 0)
        return cannot_write(path, strerror(errno), err);
    if (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 && lock_holder(fd, &holder)) {
        close(fd);
        return error_set(err, SQLSTATE_SYSTEM_ERROR,
                         "pgproxy is already running as process %d, with pid file \"%s\"", holder,
                         path);
    }
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1)
        failure = "it is not a regular file with one name";
    else if (ftruncate(fd, 0) != 0 || dprintf(fd, "%d\n", getpid()) < 0)
        failure = strerror(errno);
    if (failure) {
        close(fd);
        return cannot_write(path, failure, err);
    }
    pid_file = fd;
    return true;
}

/* The lock stays until the process exits, which is what the stop command waits for. */
void
pid_file_remove(void)
{
    if (pid_file >= 0)
        unlink(conf->pid_file_name);
}

static bool
signal_holder(int fd, int signal, struct error *err)
{
    pid_t pid;

    if (!lock_holder(fd, &pid))
        return error_set(err, SQLSTATE_SYSTEM_ERROR,
                         "pgproxy is not running: pid file \"%s\" is stale", conf->pid_file_name);
    if (pid <= 0)
        return error_set(err, SQLSTATE_SYSTEM_ERROR, "pgproxy is running in another container");
    if (kill(pid, signal) != 0)
        return error_set(err, SQLSTATE_SYSTEM_ERROR, "could not signal process %d: %s", pid,
                         strerror(errno));
    return true;
}

bool
pid_file_signal(int signal, bool wait, struct error *err)
{
    int fd = open(conf->pid_file_name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    pid_t pid;

    if (fd < 0) {
        error_set(err, SQLSTATE_SYSTEM_ERROR, "could not open pid file \"%s\": %s",
                  conf->pid_file_name, strerror(errno));
        error_hint(err, "Is pgproxy running, with this configuration file?");
        return false;
    }

    bool sent = signal_holder(fd, signal, err);
    while (sent && wait && lock_holder(fd, &pid))
        poll(NULL, 0, EXIT_POLL_MS);
    close(fd);
    return sent;
}
