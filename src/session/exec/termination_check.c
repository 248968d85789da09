/* termination_check.c - telling pg_terminate_backend() from a shutdown */
#include "session/exec/termination_check.h"

#include <stdlib.h>

#include "session/client/client.h"

struct termination {
    uint64_t postmaster;
    size_t len;
    uint8_t fatal[]; /* the error, for the client if it was meant */
};

void
termination_check_prepare(struct client *c, const struct server *s, const struct message *fatal)
{
    struct termination *t = xmalloc(sizeof *t + fatal->have);

    t->postmaster = s->traits.postmaster;
    t->len = fatal->have;
    memcpy(t->fatal, fatal->bytes, t->len);
    c->termination_check.pending = t;
}

void
termination_check_done(struct client *c, struct server *s)
{
    const struct termination *t = c->termination_check.pending;
    bool same_server = s && s->traits.postmaster == t->postmaster;

    if (s)
        server_close(s);
    if (same_server) {
        buf_append(output_buffer(c), t->fatal, t->len);
        client_close(c);
    }
    termination_check_free(c);
}

void
termination_check_free(struct client *c)
{
    free(c->termination_check.pending);
    c->termination_check.pending = NULL;
}
