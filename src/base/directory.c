/* directory.c - making a directory again after something has cleaned it away */
#include "base/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/util.h"

#define FRESH_SECONDS 3600

/* One for each directory on the few paths that the configuration names. */
static struct known {
    struct known *next;
    char *path;
    uid_t name_owner; /* differs from the directory's only if the name is a link */
    struct stat directory;
} * all_known;

static const struct known *
find(const char *path)
{
    const struct known *k = all_known;

    while (k && strcmp(k->path, path) != 0)
        k = k->next;
    return k;
}

/* Visits "/a" and then "/a/b", until one gives an errno. */
static int
each_prefix(const char *path, int (*visit)(const char *prefix))
{
    char prefix[PATH_MAX];
    int failure = copy_text(prefix, sizeof prefix, path) ? 0 : ENAMETOOLONG;

    for (size_t end = 1; !failure && path[end - 1]; end++) {
        if (path[end - 1] == '/' || (path[end] != '/' && path[end] != '\0'))
            continue;
        prefix[end] = '\0';
        failure = visit(prefix);
        prefix[end] = path[end];
    }
    return failure;
}

static int
each_prefix_of_parent(const char *file, int (*visit)(const char *prefix))
{
    char copy[PATH_MAX];

    return copy_text(copy, sizeof copy, file) ? each_prefix(dirname(copy), visit) : ENAMETOOLONG;
}

static int
remember_one(const char *path)
{
    struct stat name, directory;

    if (lstat(path, &name) != 0 || stat(path, &directory) != 0 || !S_ISDIR(directory.st_mode))
        return ENOTDIR;
    if (!find(path)) {
        struct known *k = xmalloc(sizeof *k);

        *k = (struct known){all_known, xstrdup(path), name.st_uid, directory};
        all_known = k;
    }
    return 0;
}

void
directory_remember(const char *path)
{
    each_prefix(path, remember_one);
}

void
directory_remember_parent(const char *file)
{
    each_prefix_of_parent(file, remember_one);
}

/*
 * Makes the directory with its old owner, group and mode, as far as this user may. If it ends up in
 * another group, that group gets no more right to write than everyone has.
 */
static int
make_again(const struct known *k)
{
    const struct stat *was = &k->directory;
    mode_t mode = was->st_mode & ALLPERMS;

    if (mkdir(k->path, mode & ~(mode_t)(S_IWGRP | S_IWOTH)) != 0)
        return errno == EEXIST ? 0 : errno;

    int fd = open(k->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno;
    if (fchown(fd, was->st_uid, was->st_gid) != 0 && fchown(fd, (uid_t)-1, was->st_gid) != 0 &&
        !(mode & S_IWOTH))
        mode &= ~(mode_t)S_IWGRP;

    int failure = fchmod(fd, mode | S_IRWXU) == 0 ? 0 : errno;
    close(fd);
    return failure;
}

static bool
is_trusted(uid_t owner, const struct known *k)
{
    return owner == 0 || owner == geteuid() ||
           (k && (owner == k->name_owner || owner == k->directory.st_uid));
}

static int
restore_one(const char *path)
{
    const struct known *k = find(path);
    struct stat name, directory;

    if (lstat(path, &name) != 0) {
        int failure = errno == ENOENT && k ? make_again(k) : errno;

        if (failure)
            return failure;
        if (lstat(path, &name) != 0)
            return errno;
    }
    if (stat(path, &directory) != 0)
        return errno;
    if (!is_trusted(name.st_uid, k) || !is_trusted(directory.st_uid, k))
        return EPERM;
    return S_ISDIR(directory.st_mode) ? 0 : ENOTDIR;
}

int
directory_restore(const char *path)
{
    return each_prefix(path, restore_one);
}

int
directory_restore_parent(const char *file)
{
    return each_prefix_of_parent(file, restore_one);
}

void
file_keep_fresh(const char *path)
{
    struct stat file;

    if (lstat(path, &file) == 0 && time(NULL) - MIN(file.st_mtime, file.st_atime) > FRESH_SECONDS)
        utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW);
}
