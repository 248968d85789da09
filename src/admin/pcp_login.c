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
#include "config/lines.h"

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

/* Whether the line is this user's and has a digest. */
static bool
read_digest(const char *line, const char *user, char digest[MD5_HEX_SIZE])
{
    line = line_skip_space(line);
    if (line[0] == '#' || !starts_with(line, user) || line[strlen(user)] != ':')
        return false;

    const char *hex = line_skip_space(line + strlen(user) + 1);
    size_t len = strspn(hex, "0123456789abcdefABCDEF");
    if (len != MD5_HEX_SIZE - 1 || (hex[len] && !line_space(hex + len)))
        return false;
    for (size_t i = 0; i < len; i++)
        digest[i] = (char)tolower((unsigned char)hex[i]);
    digest[len] = '\0';
    return true;
}

static bool
file_accepts(FILE *file, const struct pcp_peer *p, const char *user, const char *token)
{
    char *text = NULL, stored[MD5_HEX_SIZE], expected[MD5_HEX_SIZE];
    size_t size = 0;
    int number = 0;
    bool accepted = false;

    if (strlen(token) == MD5_HEX_SIZE - 1 && getdelim(&text, &size, '\0', file) > 0) {
        for (char *rest = text, *line; !accepted && (line = line_next(&rest, &number));) {
            if (!read_digest(line, user, stored))
                continue;
            pcp_token(stored, user, p->salt, expected);
            accepted = CRYPTO_memcmp(expected, token, MD5_HEX_SIZE) == 0;
        }
    }
    free(text);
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
