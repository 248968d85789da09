/* pcp_login.c - who may use the PCP port */
#include <ctype.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/pcp.h"
#include "config/config.h"

/* A file that is there but cannot be read lets nobody in. */
bool
pcp_needs_password(void)
{
    struct stat status;

    return lstat(conf->pcp_file, &status) == 0 || errno != ENOENT;
}

static bool
is_owner(int fd)
{
    struct ucred peer;
    int domain = 0;
    socklen_t peer_len = sizeof peer, domain_len = sizeof domain;

    return getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &domain_len) == 0 && domain == AF_UNIX &&
           getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_len) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

/* The digest on a line that is this user's, or NULL. Changes the line. */
static const char *
digest_on(char *line, const char *user)
{
    size_t len = strlen(user);

    if (line[0] == '#' || strncmp(line, user, len) != 0 || line[len] != ':')
        return NULL;

    char *digest = line + len + 1;
    digest[strcspn(digest, " \t\r\n")] = '\0';
    for (char *next = digest; *next; next++)
        *next = (char)tolower((unsigned char)*next);
    return strlen(digest) == MD5_HEX_SIZE - 1 ? digest : NULL;
}

static bool
file_accepts(FILE *file, const struct pcp_peer *p, const char *user, const char *token)
{
    char *line = NULL;
    size_t size = 0;
    bool accepted = false;

    while (!accepted && strlen(token) == MD5_HEX_SIZE - 1 && getline(&line, &size, file) > 0) {
        const char *stored = digest_on(line, user);
        char expected[MD5_HEX_SIZE] = "";

        if (!stored)
            continue;
        pcp_token(stored, user, p->salt, expected);
        accepted = CRYPTO_memcmp(expected, token, MD5_HEX_SIZE) == 0;
    }
    free(line);
    return accepted;
}

bool
pcp_check_login(const struct pcp_peer *p, const char *user, const char *token, struct error *err)
{
    error_set(err, SQLSTATE_INVALID_AUTHORIZATION, "authentication failed for user \"%s\"", user);
    if (!pcp_needs_password()) {
        error_detail(err, "With no pcp.conf, only the daemon's own user and root are let in, "
                          "over the Unix socket.");
        return is_owner(p->peer.stream.fd);
    }

    FILE *file = fopen(conf->pcp_file, "re");
    if (!file) {
        log_at(LEVEL_WARNING, "could not read \"%s\": %s", conf->pcp_file, strerror(errno));
        return false;
    }

    bool accepted = p->salted && file_accepts(file, p, user, token);
    fclose(file);
    error_detail(err, "The user and password match no line of pcp.conf.");
    return accepted;
}
