/* login.c - as whom and to which database the monitor logs in, and when it tries again */
#include "monitor/watch.h"

#include <pwd.h>
#include <string.h>
#include <unistd.h>

#define MAX_CREDENTIALS 2
#define MAX_DATABASES 3
#define DEFAULT_TIMEOUT (20 * SECOND)
#define QUICK_RETRY (100 * MSEC)
#define SLOWEST_RETRY (30 * SECOND)
#define NEVER INT64_MAX

#define SQLSTATE_UNDEFINED_DATABASE "3D000"
#define SQLSTATE_INSUFFICIENT_PRIVILEGE "42501"

struct credential {
    const char *user, *password, *database;
};

static const char *
own_user(void)
{
    static char name[NAME_SIZE];
    const struct passwd *entry = *name ? NULL : getpwuid(geteuid());

    if (entry)
        copy_text(name, sizeof name, entry->pw_name);
    return name;
}

static bool
guessing(const struct watch *w)
{
    return !*conf->sr_check_user && !*watch_config(w)->health_check_user;
}

static int
list_credentials(const struct watch *w, struct credential list[MAX_CREDENTIALS])
{
    const struct node_config *c = watch_config(w);
    int count = 0;

    if (guessing(w)) {
        list[count++] = (struct credential){"postgres", "", conf->sr_check_database};
        if (*own_user() && strcmp(own_user(), "postgres") != 0)
            list[count++] = (struct credential){own_user(), "", conf->sr_check_database};
        return count;
    }
    if (*conf->sr_check_user)
        list[count++] = (struct credential){conf->sr_check_user, conf->sr_check_password.reveal,
                                            conf->sr_check_database};
    if (*c->health_check_user || count == 0)
        list[count++] = (struct credential){c->health_check_user, c->health_check_password.reveal,
                                            c->health_check_database};
    if (count == 2 && strcmp(list[0].user, list[1].user) == 0 &&
        strcmp(list[0].password, list[1].password) == 0 &&
        strcmp(list[0].database, list[1].database) == 0)
        count = 1;
    return count;
}

/* The login to try now. Returns how many databases there are to choose from. */
static int
current_login(const struct watch *w, struct credential *login)
{
    struct credential list[MAX_CREDENTIALS];
    const char *databases[MAX_DATABASES];
    int credentials = list_credentials(w, list), count = 0;

    *login = list[w->link.credential < credentials ? w->link.credential : 0];
    if (*login->database)
        databases[count++] = login->database;
    if (count == 0 || strcmp(login->database, "postgres") != 0)
        databases[count++] = "postgres";
    if (strcmp(login->database, "template1") != 0)
        databases[count++] = "template1";
    login->database = databases[w->link.database < count ? w->link.database : 0];
    return count;
}

void
login_open(struct watch *w, struct pq *pq, const struct pq_handler *handler)
{
    usec_t timeout = watch_config(w)->health_check_timeout;
    struct credential login;

    current_login(w, &login);
    pq_open(pq, handler,
            &(struct pq_target){w->state->host, w->state->port, &w->state->address, login.user,
                                login.password, login.database,
                                timeout ? timeout : DEFAULT_TIMEOUT});
}

void
login_again(struct watch *w)
{
    link_close(w);
    login_open(w, &w->link.pq, &link_handler);
}

static void
on_retry(struct timer *t)
{
    health_check_soon(CONTAINER_OF(t, struct watch, link.retry));
}

void
login_consider(struct watch *w)
{
    struct link *l = &w->link;
    usec_t now = clock_now();

    if (l->pq.conn || l->retry_at == NEVER)
        return;
    if (now >= l->retry_at)
        login_again(w);
    else
        timer_start(&l->retry, l->retry_at - now, on_retry);
}

void
login_reset(struct watch *w)
{
    w->link.retry_at = w->link.backoff = 0;
}

void
login_reload(struct watch *w)
{
    struct link *l = &w->link;
    struct credential login;

    login_reset(w);
    current_login(w, &login);
    if (l->opened && l->pq.sslmode == (int)conf->backend_sslmode &&
        strcmp(PQuser(l->pq.conn), login.user) == 0 &&
        strcmp(PQpass(l->pq.conn), login.password) == 0 &&
        strcmp(PQdb(l->pq.conn), login.database) == 0) {
        l->next_sr_check = 0;
        return;
    }
    /* The old session's facts hold until the new one has its own. */
    l->credential = l->database = 0;
    l->worked = l->gave_way = false;
    link_close(w);
}

void
login_succeeded(struct watch *w)
{
    if (w->link.complained)
        log_at(LEVEL_LOG, "the monitor has logged in to node %d", w->id);
    w->link.complained = false;
    w->link.worked = true;
    login_reset(w);
}

/* Each failed login is a line in the server's log, so the pause doubles. */
static void
retry_later(struct watch *w, usec_t least, usec_t most)
{
    struct link *l = &w->link;

    l->backoff = MIN(MAX(l->backoff * 2, least), most);
    l->retry_at = clock_now() + l->backoff;
    timer_start(&l->retry, l->backoff, on_retry);
}

static void
go_blind(struct watch *w, const struct error *cause)
{
    static uint32_t told_in_generation;
    struct credential login;
    struct error err;

    evidence_contact(w->state, CONTACT_BLIND);
    if (w->link.complained)
        return;
    w->link.complained = true;
    current_login(w, &login);
    if (guessing(w) && !w->link.worked) {
        if (told_in_generation == conf->generation)
            return;
        told_in_generation = conf->generation;
        error_set(&err, "", "the monitor has no login, so only the primary is used");
        error_detail(&err, "Node %d said: %s.", w->id, cause->message);
        error_hint(&err, "Set sr_check_user and sr_check_password to send reads to standbys.");
    } else {
        error_set(&err, "", "the monitor cannot log in to node %d as \"%s\": %s", w->id, login.user,
                  cause->message);
        error_detail(&err, "The node counts as alive, but is used only if it is the primary.");
        error_hint(&err, "Check sr_check_user, sr_check_password and sr_check_database.");
    }
    log_failure(LEVEL_WARNING, NULL, &err);
}

/* Moves on to the next database or user. False if all have been tried. */
static bool
next_candidate(struct watch *w, bool other_database)
{
    struct credential list[MAX_CREDENTIALS], login;
    struct link *l = &w->link;

    if (other_database && l->database + 1 < current_login(w, &login)) {
        l->database++;
        return true;
    }
    if (l->credential + 1 >= list_credentials(w, list))
        return false;
    l->database = 0;
    l->credential++;
    return true;
}

void
login_failed(struct watch *w, const struct error *err)
{
    struct link *l = &w->link;
    bool no_database = strcmp(err->sqlstate, SQLSTATE_UNDEFINED_DATABASE) == 0 ||
                       strcmp(err->sqlstate, SQLSTATE_INSUFFICIENT_PRIVILEGE) == 0;

    log_debug("the monitor's login to node %d failed: %s", w->id, err->message);
    if (!login_error_proves_life(err, l->pq.timed_out) &&
        (!l->pq.timed_out || watch_config(w)->health_check_timeout > 0)) {
        health_unreachable(w, err->message);
        return;
    }
    if (strncmp(err->sqlstate, "57P", 3) == 0) {
        evidence_contact(w->state, CONTACT_UNAVAILABLE);
        retry_later(w, QUICK_RETRY, topology.primary == NO_NODE ? SECOND / 2 : SECOND);
    } else if (no_database || strncmp(err->sqlstate, "28", 2) == 0) {
        if (next_candidate(w, no_database)) {
            login_again(w);
            return;
        }
        go_blind(w, err);
        l->credential = l->database = 0;
        if (guessing(w) && !l->worked)
            l->retry_at = NEVER;
        else
            retry_later(w, SECOND, SLOWEST_RETRY);
    } else {
        go_blind(w, err);
        retry_later(w, QUICK_RETRY, 2 * SECOND);
    }
    health_answered(w);
    monitor_reconsider();
}

bool
login_give_way(struct watch *w, const PGresult *locked)
{
    struct link *l = &w->link;
    struct credential login;
    int databases = current_login(w, &login);

    for (int row = 0; row < PQntuples(locked); row++) {
        if (strcmp(PQgetvalue(locked, row, 0), login.database) != 0)
            continue;
        l->database = (l->database + 1) % databases;
        l->gave_way = l->database != 0;
        login_again(w);
        return true;
    }
    if (!l->gave_way || PQntuples(locked) > 0)
        return false;
    l->gave_way = false;
    l->database = 0;
    login_again(w);
    return true;
}
