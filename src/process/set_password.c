/* set_password.c - writing one entry of pool_passwd */
#include "process/set_password.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "auth/files.h"

static bool
read_password(const char *user, struct credential *out, struct error *err)
{
    char line[PASSWORD_SIZE + 2] = "", prompt[2 * NAME_SIZE];
    const char *typed;

    snprintf(prompt, sizeof prompt, "Password for %s: ", user);
    if (!isatty(STDIN_FILENO)) {
        if (fgets(line, sizeof line, stdin))
            line[strcspn(line, "\r\n")] = '\0';
    } else if ((typed = getpass(prompt))) {
        copy_text(line, sizeof line, typed);
        if (!(typed = getpass("Again: ")) || strcmp(typed, line) != 0)
            return error_set(err, SQLSTATE_INVALID_PARAMETER_VALUE, "the passwords differ");
    }
    return credential_hashed(out, line) || credential_plain(out, line) ||
           error_set(err, SQLSTATE_INVALID_PARAMETER_VALUE, "a password must have 1 to %d bytes",
                     PASSWORD_SIZE - 1);
}

static bool
put_encrypted(const char *password, struct buf *out, struct error *err)
{
    struct sources sources = {0};
    struct buf passphrase = {0};
    bool found = key_file_read(&sources, conf->key_file, &passphrase, err);

    if (found) {
        buf_printf(out, "AES");
        aes_encrypt(buf_text(&passphrase), password, out);
    }
    buf_wipe(&passphrase);
    buf_wipe(&sources.packed);
    return found;
}

/* A digest or verifier that was copied from a server is stored as it is. */
static bool
put_secret(const char *user, const struct credential *given, enum secret_form form, struct buf *out,
           struct error *err)
{
    char digest[MD5_TEXT_SIZE];

    if (given->kind == CREDENTIAL_SCRAM) {
        credential_put_verifier(&given->keys, out);
    } else if (given->kind == CREDENTIAL_MD5) {
        buf_printf(out, "%s", given->text);
    } else if (form == FORM_MD5) {
        crypto_md5(given->text, user, strlen(user), digest);
        buf_printf(out, "%s", digest);
    } else if (form == FORM_AES || (form == FORM_DEFAULT && access(conf->key_file, F_OK) == 0)) {
        return put_encrypted(given->text, out, err);
    } else {
        buf_printf(out, "TEXT%s", given->text);
    }
    return true;
}

static bool
failed(const char *action, const char *path, struct error *err)
{
    return error_set(err, SQLSTATE_SYSTEM_ERROR, "could not %s \"%s\": %s", action, path,
                     strerror(errno));
}

/* A reload sees the old file or the new one, with the old owner and mode. */
static bool
replace_file(const char *path, const struct stat *old, const struct buf *text, struct error *err)
{
    char temporary[PATH_MAX + 8];

    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);

    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return failed("create a file beside", path, err);

    bool done =
        (fchown(fd, old->st_uid, old->st_gid) == 0 && fchmod(fd, old->st_mode & 0777) == 0 &&
         write(fd, buf_head(text), buf_len(text)) == (ssize_t)buf_len(text) && fsync(fd) == 0 &&
         rename(temporary, path) == 0) ||
        failed("write", path, err);
    if (!done)
        unlink(temporary);
    close(fd);
    return done;
}

static bool
rewrite(const char *user, const char *secret, const struct stat *old, struct error *err)
{
    struct sources sources = {0};
    struct buf after = {0};
    char path[PATH_MAX];

    if (!realpath(conf->pool_passwd, path))
        return failed("find", conf->pool_passwd, err);

    char *before = sources_fetch_text(&sources, path, err);
    bool done = false;
    if (before) {
        passwd_rewrite(before, user, secret, &after);
        done = replace_file(path, old, &after, err);
    }
    free(before);
    buf_wipe(&after);
    buf_wipe(&sources.packed);
    return done;
}

/* Whoever had the lock before may have replaced the file. */
static bool
store(const char *user, const char *secret, struct error *err)
{
    for (;;) {
        int fd = open(conf->pool_passwd, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        struct stat held, named;

        if (fd < 0)
            return failed("open", conf->pool_passwd, err);
        if (flock(fd, LOCK_EX) != 0 || fstat(fd, &held) != 0 ||
            stat(conf->pool_passwd, &named) != 0) {
            failed("lock", conf->pool_passwd, err);
            close(fd);
            return false;
        }

        bool done = held.st_ino == named.st_ino && rewrite(user, secret, &held, err);
        close(fd);
        if (held.st_ino == named.st_ino)
            return done;
    }
}

bool
set_password(const char *user, enum secret_form form, struct error *err)
{
    struct credential given = {0};
    struct buf secret = {0};

    if (!conf->pool_passwd[0])
        return error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "the setting pool_passwd is empty");
    if (!user[0] || strlen(user) >= NAME_SIZE || strpbrk(user, "\r\n"))
        return error_set(err, SQLSTATE_INVALID_PARAMETER_VALUE,
                         "a user's name must be one line of 1 to %d bytes", NAME_SIZE - 1);

    bool done = read_password(user, &given, err) && put_secret(user, &given, form, &secret, err) &&
                store(user, buf_text(&secret), err);
    if (done)
        printf("The entry for \"%s\" is in %s. \"pgproxy reload\" applies it.\n", user,
               conf->pool_passwd);
    credential_wipe(&given);
    buf_wipe(&secret);
    return done;
}
