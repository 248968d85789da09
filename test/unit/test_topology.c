/* test_topology.c - the monitor's decisions, with no server and no clock */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "monitor/decide/jobs.h"
#include "monitor/decide/observations.h"
#include "monitor/decide/status_format.h"
#include "monitor/decide/topology.h"

#define CLUSTER 7001
#define OTHER_CLUSTER 7002
#define THREE_NODES                                                                                \
    "backend_hostname0 = 'a'\nbackend_port0 = 5432\n"                                              \
    "backend_hostname1 = 'b'\nbackend_port1 = 5432\n"                                              \
    "backend_hostname2 = 'c'\nbackend_port2 = 5432\n"
#define LEASE (5 * SECOND)
#define KEEP "on_rival_primary = keep\n"

static struct topology t;
static usec_t now;

static void
decide(void)
{
    topology_decide(&t, now);
}

static void
pass(usec_t time)
{
    now += time;
    decide();
}

static void
configure(const char *text)
{
    config_use_text(text, NULL);
    topology_configure(&t, conf, now);
}

static void
start(const char *text)
{
    now = 1000 * SECOND;
    topology_init(&t);
    configure(text);
}

static void
see(int node, struct server_facts facts)
{
    facts.system_id = facts.system_id ? facts.system_id : CLUSTER;
    facts.has_positions = true;
    observe_liveness(&t.nodes[node], LIVENESS_ALIVE);
    observe_facts(&t.nodes[node], &facts);
    decide();
}

static struct server_facts
primary_on(uint32_t timeline)
{
    return (struct server_facts){
        .role = ROLE_PRIMARY, .timeline = timeline, .timeline_exact = true};
}

static struct server_facts
standby_on(uint32_t timeline)
{
    return (struct server_facts){
        .role = ROLE_STANDBY, .timeline = timeline, .timeline_exact = true, .receiver = 99};
}

static struct server_facts
foreign(struct server_facts facts)
{
    facts.system_id = OTHER_CLUSTER;
    return facts;
}

static void
lose(int node, enum liveness liveness)
{
    observe_contact(&t.nodes[node], CONTACT_LOST);
    observe_liveness(&t.nodes[node], liveness);
    decide();
}

static void
refuse_login(int node)
{
    observe_liveness(&t.nodes[node], LIVENESS_ALIVE);
    observe_contact(&t.nodes[node], CONTACT_NO_LOGIN);
    decide();
}

static void
report(int node, enum node_role role)
{
    observe_child_login(&t.nodes[node], role, now);
    decide();
}

static void
start_healthy(const char *text)
{
    start(text);
    see(0, primary_on(1));
    see(1, standby_on(1));
    see(2, standby_on(1));
    assert_int_equal(t.primary, 0);
    assert_int_equal(t.job_count, 0);
}

static void
expect_job(enum job_kind kind, int node, int main, int old_main, int old_primary)
{
    assert_true(t.job_count > 0);
    assert_int_equal(t.jobs[0].kind, kind);
    assert_int_equal(t.jobs[0].node, node);
    assert_int_equal(t.jobs[0].main, main);
    assert_int_equal(t.jobs[0].old_main, old_main);
    assert_int_equal(t.jobs[0].old_primary, old_primary);
    jobs_finish_first(&t);
    decide();
}

static void
finish_jobs(void)
{
    while (t.job_count > 0)
        jobs_finish_first(&t);
    decide();
}

static bool
request(enum request_kind kind, int node)
{
    struct error err;
    bool granted =
        topology_request(&t, &(struct cluster_request){kind, node, 30 * SECOND}, conf, now, &err);

    decide();
    return granted;
}

static void
restart(const char *text)
{
    struct buf saved = {0};
    struct error err;

    status_format(&t, &saved);
    start(text);
    assert_true(status_parse(&t, buf_text(&saved), &err));
    buf_free(&saved);
}

#define TEST(name) static void name(__attribute__((unused)) void **state)

TEST(the_first_selection_waits_briefly_for_every_node)
{
    start(THREE_NODES);
    see(0, standby_on(1));
    see(1, primary_on(1));
    assert_int_equal(t.primary, NO_NODE);
    pass(NEW_NODE_WAIT);
    assert_int_equal(t.primary, 1);
    assert_int_equal(t.nodes[0].eligibility, ELIGIBILITY_FOLLOWER);
    assert_int_equal(t.nodes[2].status, NODE_WAITING);
}

TEST(the_newest_timeline_wins_at_the_start)
{
    start(THREE_NODES);
    see(0, primary_on(1));
    see(1, primary_on(2));
    see(2, standby_on(1));
    assert_int_equal(t.primary, 1);
    assert_int_equal(t.nodes[0].eligibility, ELIGIBILITY_STALE_PRIMARY);
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_OTHER_HISTORY);
}

TEST(a_standby_on_a_newer_timeline_exposes_a_stale_primary)
{
    start(THREE_NODES);
    see(0, primary_on(1));
    see(2, standby_on(2));
    lose(1, LIVENESS_DEAD);
    assert_int_equal(t.primary, NO_NODE);
    assert_int_equal(t.nodes[0].eligibility, ELIGIBILITY_STALE_PRIMARY);
}

TEST(a_restart_within_the_retries_costs_nothing)
{
    start_healthy(THREE_NODES);
    lose(0, LIVENESS_SUSPECT);
    assert_int_equal(t.primary, NO_NODE);
    assert_int_equal(t.nodes[1].eligibility, ELIGIBILITY_FOLLOWER);
    observe_liveness(&t.nodes[0], LIVENESS_ALIVE);
    decide();
    assert_int_equal(t.primary, NO_NODE); /* its role may have changed */
    see(0, primary_on(1));
    assert_int_equal(t.primary, 0);
    assert_int_equal(t.nodes[0].epoch, 0);
    assert_int_equal(t.job_count, 0);
}

TEST(a_full_primary_stays_the_primary)
{
    start_healthy(THREE_NODES);
    observe_contact(&t.nodes[0], CONTACT_LOST);
    refuse_login(0);
    assert_int_equal(t.primary, 0);
    assert_int_equal(t.nodes[0].epoch, 0);
    assert_int_equal(t.nodes[1].eligibility, ELIGIBILITY_FOLLOWER);
}

TEST(a_dead_primary_is_failed_over_once_and_waits_for_the_command)
{
    start_healthy(THREE_NODES);
    lose(0, LIVENESS_DEAD);
    lose(0, LIVENESS_DEAD);
    assert_int_equal(t.job_count, 1);
    assert_int_equal(t.nodes[0].status, NODE_DOWN);
    assert_int_not_equal(t.nodes[0].epoch, 0);
    see(0, primary_on(1));
    assert_int_equal(t.primary, NO_NODE);
    expect_job(JOB_FAILOVER, 0, 1, 0, 0);
    assert_int_equal(t.primary, 0);
    expect_job(JOB_FAILBACK, 0, 0, 1, 0);
}

TEST(a_promotion_is_followed_and_never_undone)
{
    uint32_t wal_generation;

    start_healthy(THREE_NODES);
    wal_generation = t.wal_generation;
    lose(0, LIVENESS_SUSPECT);
    see(1, primary_on(2));
    assert_int_equal(t.primary, 1);
    assert_int_not_equal(t.wal_generation, wal_generation);
    assert_int_not_equal(t.nodes[0].epoch, 0);
    assert_int_equal(t.nodes[1].epoch, 0);
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_OTHER_HISTORY);
    expect_job(JOB_FOLLOW_PRIMARY, 0, 1, 0, 0);
    expect_job(JOB_FOLLOW_PRIMARY, 2, 1, 0, 0);
    lose(0, LIVENESS_DEAD);
    expect_job(JOB_FAILOVER, 0, 1, 0, 1); /* %d is not %P, so no script promotes again */

    see(0, primary_on(1));
    lose(1, LIVENESS_DEAD);
    finish_jobs();
    assert_int_equal(t.primary, NO_NODE);
    restart(THREE_NODES);
    see(0, primary_on(1));
    lose(1, LIVENESS_DEAD);
    see(2, standby_on(1));
    assert_int_equal(t.primary, NO_NODE);
    assert_int_equal(t.job_count, 0);
    assert_true(request(REQUEST_PROMOTE, 0));
    assert_int_equal(t.primary, 0);
}

TEST(with_keep_a_rival_waits_until_the_incumbent_is_dead)
{
    start_healthy(THREE_NODES KEEP);
    see(1, primary_on(2));
    assert_int_equal(t.primary, 0);
    assert_int_equal(t.nodes[1].eligibility, ELIGIBILITY_RIVAL_PRIMARY);
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_FOLLOWER);
    see(2, standby_on(2));
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_OTHER_HISTORY);

    restart(THREE_NODES KEEP);
    see(2, standby_on(2));
    see(1, primary_on(2));
    see(0, primary_on(1));
    assert_int_equal(t.primary, 0);
    lose(0, LIVENESS_SUSPECT);
    assert_int_equal(t.primary, NO_NODE);
    lose(0, LIVENESS_DEAD);
    assert_int_equal(t.primary, 1);
}

static void
expect_held(enum write_hold hold)
{
    assert_int_equal(t.primary, NO_NODE);
    assert_int_equal(t.hold, hold);
}

static void
expect_primary(int node)
{
    assert_int_equal(t.primary, node);
    assert_int_equal(t.hold, HOLD_NONE);
}

static void
start_with_rival(const char *text)
{
    start_healthy(text);
    see(1, primary_on(2));
    expect_held(HOLD_RIVAL);
    assert_int_equal(t.nodes[0].epoch, 0);
    assert_int_equal(t.nodes[0].eligibility, ELIGIBILITY_HELD_PRIMARY);
    assert_int_equal(t.nodes[1].eligibility, ELIGIBILITY_RIVAL_PRIMARY);
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_FOLLOWER);
}

TEST(writes_move_to_a_rival_that_a_standby_follows)
{
    start_with_rival(THREE_NODES);
    see(2, standby_on(2));
    expect_primary(1);
    assert_int_not_equal(t.nodes[0].epoch, 0);
    assert_int_equal(t.nodes[0].eligibility, ELIGIBILITY_STALE_PRIMARY);

    start_with_rival(THREE_NODES);
    see(2, (struct server_facts){.role = ROLE_STANDBY, .timeline = 1, .receiver = 5});
    expect_held(HOLD_RIVAL);
    t.nodes[2].follows_rival = true;
    decide();
    expect_primary(1);
}

TEST(writes_move_to_a_rival_when_the_incumbent_cannot_answer)
{
    start_with_rival(THREE_NODES);
    observe_contact(&t.nodes[0], CONTACT_LOST);
    refuse_login(0);
    expect_held(HOLD_RIVAL);
    lose(0, LIVENESS_SUSPECT);
    expect_primary(1);
}

TEST(writes_return_if_the_standbys_stay_and_never_go_to_that_rival)
{
    start_with_rival(THREE_NODES);
    pass(RIVAL_WAIT - 1);
    expect_held(HOLD_RIVAL);
    pass(1);
    expect_primary(0);
    assert_int_equal(t.nodes[0].epoch, 0);

    restart(THREE_NODES);
    see(1, primary_on(2));
    see(2, standby_on(1));
    see(0, primary_on(1));
    expect_primary(0);
    lose(0, LIVENESS_DEAD);
    finish_jobs();
    assert_int_equal(t.primary, NO_NODE);
    see(2, primary_on(2));
    expect_primary(2);
}

TEST(writes_stay_held_while_the_standbys_settle_nothing)
{
    struct server_facts not_streaming = standby_on(1);

    start_with_rival(THREE_NODES);
    not_streaming.receiver = 0;
    see(2, not_streaming);
    pass(2 * RIVAL_WAIT);
    expect_held(HOLD_RIVAL);
    lose(2, LIVENESS_DEAD);
    lose(1, LIVENESS_DEAD);
    pass(2 * RIVAL_WAIT);
    expect_held(HOLD_RIVAL);
    assert_true(request(REQUEST_DETACH, 2));
    pass(2 * RIVAL_WAIT);
    expect_held(HOLD_RIVAL);
    see(1, standby_on(1));
    expect_primary(0);
}

TEST(an_operator_decides_between_rivals)
{
    static const struct {
        enum request_kind kind;
        int node, primary;
    } cases[] = {{REQUEST_PROMOTE, 0, 0},
                 {REQUEST_PROMOTE, 1, 1},
                 {REQUEST_DETACH, 0, 1},
                 {REQUEST_DETACH, 1, 0}};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        start_with_rival(THREE_NODES);
        assert_true(request(cases[i].kind, cases[i].node));
        finish_jobs();
        expect_primary(cases[i].primary);
        assert_true(request(REQUEST_ATTACH, cases[i].node));
        pass(2 * RIVAL_WAIT);
        expect_primary(cases[i].primary);
    }
}

TEST(a_second_promotion_to_the_same_timeline_is_a_new_rival)
{
    start_with_rival(THREE_NODES);
    assert_true(request(REQUEST_PROMOTE, 0));
    see(2, primary_on(2));
    expect_held(HOLD_RIVAL);
    lose(0, LIVENESS_DEAD);
    expect_primary(2);
}

TEST(a_timeline_that_was_passed_over_is_forgotten_with_its_node)
{
    start_with_rival(THREE_NODES);
    assert_true(request(REQUEST_PROMOTE, 0));
    see(1, standby_on(1));
    restart(THREE_NODES);
    see(2, primary_on(2));
    expect_held(HOLD_RIVAL);
}

TEST(a_copy_that_ran_beside_the_primary_never_takes_its_place)
{
    start_healthy(THREE_NODES);
    see(1, primary_on(1));
    expect_primary(0);
    lose(0, LIVENESS_DEAD);
    finish_jobs();
    assert_int_equal(t.primary, NO_NODE);
    restart(THREE_NODES);
    see(1, primary_on(1));
    see(2, standby_on(1));
    lose(0, LIVENESS_DEAD);
    assert_int_equal(t.primary, NO_NODE);
    assert_true(request(REQUEST_PROMOTE, 1));
    expect_primary(1);
}

TEST(the_same_data_at_another_address_takes_over)
{
    struct server_facts server = primary_on(1);

    /* A shared disk, which the second machine starts from once the first has stopped. */
    start(THREE_NODES);
    see(0, server);
    lose(1, LIVENESS_DEAD);
    lose(2, LIVENESS_DEAD);
    lose(0, LIVENESS_DEAD);
    finish_jobs();
    see(1, server);
    expect_primary(1);

    /* Two ways to one server. */
    server.started = 42;
    start(THREE_NODES);
    see(0, server);
    see(1, server);
    see(2, standby_on(1));
    lose(0, LIVENESS_DEAD);
    expect_primary(1);
}

TEST(a_rival_that_changes_its_address_still_holds_writes)
{
    struct node_address address = {.len = 1};

    start_with_rival(THREE_NODES);
    observe_address(&t.nodes[1], &address);
    observe_address(&t.nodes[1], &address);
    decide();
    expect_held(HOLD_RIVAL);
    see(1, standby_on(1));
    expect_primary(0);
}

TEST(a_rival_holds_writes_after_a_restart_too)
{
    start_with_rival(THREE_NODES);
    restart(THREE_NODES);
    see(1, primary_on(2));
    pass(NEW_NODE_WAIT);
    expect_held(HOLD_RIVAL);
    see(0, primary_on(1));
    see(2, standby_on(1));
    expect_held(HOLD_RIVAL);
}

TEST(a_standby_on_a_newer_timeline_holds_writes)
{
    start_healthy(THREE_NODES);
    see(2, standby_on(2));
    pass(2 * RIVAL_WAIT);
    expect_held(HOLD_RIVAL);
    see(1, primary_on(2));
    expect_primary(1);
}

TEST(with_follow_writes_move_at_once)
{
    start_healthy(THREE_NODES "on_rival_primary = follow\n");
    see(1, primary_on(2));
    expect_primary(1);
}

TEST(a_rebuild_has_no_time_limit_until_a_failover_waits_for_it)
{
    start_healthy(THREE_NODES "failover_command = 'true'\n");
    lose(0, LIVENESS_SUSPECT);
    see(1, primary_on(2));
    lose(0, LIVENESS_DEAD);
    assert_int_equal(t.jobs[0].kind, JOB_FOLLOW_PRIMARY);
    assert_int_equal(jobs_first_timeout(&t, conf), 0);
    lose(1, LIVENESS_DEAD);
    assert_int_equal(jobs_first_timeout(&t, conf), conf->failover_command_timeout);
}

static void
agent_says(int node, bool leader, uint32_t timeline)
{
    struct leader_claim claim = {.until = leader ? now + LEASE : 0, .timeline = timeline};

    now += MSEC;
    observe_leader(&t.nodes[node], claim, now);
    decide();
}

static void
start_behind_patroni(void)
{
    start(THREE_NODES "patroni_endpoints = a\n");
    see(0, primary_on(1));
    see(1, standby_on(1));
    see(2, standby_on(1));
    expect_held(HOLD_UNCONFIRMED);
    agent_says(0, true, 1);
    expect_primary(0);
}

TEST(a_leader_takes_writes_only_while_its_agent_confirms_it)
{
    start_behind_patroni();
    pass(LEASE);
    expect_held(HOLD_UNCONFIRMED);
    agent_says(0, true, 1);
    expect_primary(0);
    agent_says(0, false, 1);
    expect_held(HOLD_UNCONFIRMED);
    assert_int_equal(t.nodes[0].epoch, 0);
    assert_int_equal(t.nodes[1].eligibility, ELIGIBILITY_FOLLOWER);
    assert_false(request(REQUEST_PROMOTE, 0));
}

TEST(a_new_leaders_word_outweighs_the_old_ones)
{
    start_behind_patroni();
    see(2, primary_on(2));
    expect_primary(0);
    agent_says(1, true, 1);
    expect_held(HOLD_UNCONFIRMED);
    see(1, primary_on(2));
    expect_primary(1);
    assert_int_not_equal(t.nodes[0].epoch, 0);
    agent_says(1, false, 2);
    expect_held(HOLD_UNCONFIRMED);
}

TEST(an_agent_does_not_vouch_for_another_clusters_server)
{
    start_behind_patroni();
    agent_says(0, false, 1);
    see(1, foreign(primary_on(5)));
    agent_says(1, true, 5);
    expect_held(HOLD_UNCONFIRMED);
    agent_says(1, false, 5);
    agent_says(0, true, 1);
    t.nodes[0].leader.system_id = OTHER_CLUSTER;
    decide();
    expect_held(HOLD_UNCONFIRMED);
}

TEST(a_paused_patroni_leaves_the_choice_to_the_servers)
{
    start_behind_patroni();
    observe_patroni_pause(&t, true);
    pass(10 * LEASE);
    expect_primary(0);
    see(1, primary_on(2));
    expect_held(HOLD_RIVAL);
    agent_says(1, true, 2);
    expect_primary(1);
    observe_patroni_pause(&t, false);
    pass(LEASE);
    expect_held(HOLD_UNCONFIRMED);
}

TEST(a_false_primary_can_be_detached)
{
    start_healthy(THREE_NODES KEEP "detach_false_primary = on\n");
    see(2, primary_on(2));
    expect_job(JOB_FAILOVER, 2, 0, 0, 0);
    assert_int_equal(t.nodes[2].status, NODE_DOWN);
    assert_int_equal(t.job_count, 0);
}

TEST(sibling_timelines_are_told_apart_by_position)
{
    start_healthy(THREE_NODES);
    see(1, primary_on(1));
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_UNPROVEN);
    t.nodes[2].matched_at = now;
    decide();
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_FOLLOWER);
    pass(MATCH_LIFETIME);
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_UNPROVEN);
}

TEST(an_ordinary_role_proves_a_standby_by_position)
{
    struct server_facts vague = {.role = ROLE_STANDBY, .timeline = 1, .receiver = 5};

    start_healthy(THREE_NODES);
    lose(0, LIVENESS_DEAD);
    see(1, primary_on(2));
    see(2, vague);
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_UNPROVEN);
    t.nodes[2].matched_at = now;
    decide();
    pass(10 * MATCH_LIFETIME);
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_FOLLOWER);
    t.nodes[2].diverged = true;
    decide();
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_OTHER_HISTORY);
}

TEST(another_cluster_is_never_used)
{
    start(THREE_NODES);
    see(0, foreign(primary_on(9)));
    see(1, primary_on(1));
    see(2, standby_on(1));
    assert_int_equal(t.primary, 1);
    see(2, foreign(standby_on(1)));
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_FOREIGN);
    lose(1, LIVENESS_DEAD);
    assert_int_equal(t.primary, NO_NODE);
}

TEST(a_cluster_that_is_wholly_replaced_is_adopted)
{
    start_healthy(THREE_NODES);
    see(0, foreign(primary_on(1)));
    assert_int_equal(t.primary, NO_NODE);
    see(1, foreign(standby_on(1)));
    lose(2, LIVENESS_DEAD);
    assert_int_equal(t.primary, 0);
    assert_int_equal(t.nodes[1].eligibility, ELIGIBILITY_FOLLOWER);
}

static void
revive_standby(int node)
{
    finish_jobs();
    see(node, standby_on(1));
    assert_int_equal(t.nodes[node].status, NODE_DOWN);
    t.nodes[node].caught_up = true;
    decide();
}

TEST(a_standby_rejoins_when_caught_up_but_not_too_often)
{
    start_healthy(THREE_NODES "auto_failback_interval = 60\n");
    lose(1, LIVENESS_DEAD);
    revive_standby(1);
    expect_job(JOB_FAILBACK, 1, 0, 0, 0);
    lose(1, LIVENESS_DEAD);
    revive_standby(1);
    assert_int_equal(t.nodes[1].eligibility, ELIGIBILITY_NEEDS_ATTACH);
    pass(60 * SECOND);
    assert_int_equal(t.nodes[1].status, NODE_UP);

    start_healthy(THREE_NODES "auto_failback = off\n");
    lose(1, LIVENESS_DEAD);
    revive_standby(1);
    assert_int_equal(t.nodes[1].status, NODE_DOWN);
}

TEST(a_detached_node_stays_out_until_it_is_attached)
{
    start_healthy(THREE_NODES);
    assert_true(request(REQUEST_DETACH, 2));
    assert_true(request(REQUEST_DETACH, 2));
    assert_int_equal(t.job_count, 1);
    restart(THREE_NODES);
    assert_false(request(REQUEST_ATTACH, 2));
    see(0, primary_on(1));
    see(1, standby_on(1));
    revive_standby(2);
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_DETACHED);
    assert_true(request(REQUEST_ATTACH, 2));
    assert_int_equal(t.nodes[2].eligibility, ELIGIBILITY_FOLLOWER);
    expect_job(JOB_FAILBACK, 2, 0, 0, 0);
}

TEST(commands_beyond_the_queue_are_dropped_and_counted)
{
    start_healthy(THREE_NODES);
    for (int n = 1; n <= 513; n++) {
        assert_true(request(n % 2 ? REQUEST_DETACH : REQUEST_ATTACH, 1));
        assert_int_equal(t.job_count, MIN(n, 512));
        assert_int_equal(t.jobs_dropped, n > 512);
    }
}

TEST(bad_requests_are_refused)
{
    start_healthy(THREE_NODES "backend_flag1 = 'DISALLOW_TO_FAILOVER'\n");
    assert_false(request(REQUEST_DETACH, 1));
    assert_false(request(REQUEST_DETACH, 3));
    assert_false(request(REQUEST_ATTACH, -1));
    assert_false(request(REQUEST_PROMOTE, 2));
    assert_false(request(REQUEST_SWITCHOVER, 2));
    assert_int_equal(t.primary, 0);
    assert_int_equal(t.job_count, 0);
}

TEST(a_switchover_names_the_successor)
{
    start_healthy(THREE_NODES "failover_command = 'true'\n");
    assert_true(request(REQUEST_SWITCHOVER, 2));
    expect_job(JOB_FAILOVER, 0, 2, 0, 0);
    assert_int_equal(t.primary, NO_NODE);
    see(2, primary_on(2));
    assert_int_equal(t.primary, 2);
}

TEST(suspension_defers_a_failover)
{
    start_healthy(THREE_NODES);
    assert_true(request(REQUEST_SUSPEND, NO_NODE));
    lose(0, LIVENESS_DEAD);
    see(0, primary_on(1));
    lose(1, LIVENESS_DEAD);
    assert_int_equal(t.job_count, 0);
    pass(30 * SECOND);
    expect_job(JOB_FAILOVER, 1, 0, 0, 0);
    assert_int_equal(t.job_count, 0);
}

TEST(flags_are_obeyed)
{
    start(THREE_NODES "backend_flag1 = 'ALWAYS_PRIMARY|DISALLOW_TO_FAILOVER'\n");
    see(0, primary_on(2));
    see(1, primary_on(1));
    assert_int_equal(t.primary, 1);
    lose(1, LIVENESS_DEAD);
    decide();
    assert_int_equal(t.primary, NO_NODE);
    assert_int_equal(t.nodes[1].status, NODE_UP);
    assert_int_equal(t.nodes[1].epoch, 1);
    assert_int_equal(t.job_count, 0);
}

TEST(a_monitor_with_no_login_guesses_in_turn)
{
    start(THREE_NODES);
    for (int i = 0; i < 3; i++)
        refuse_login(i);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(t.primary, i);
        assert_int_equal(t.nodes[i].epoch, 1);
        now += MSEC;
        report(i, ROLE_STANDBY);
        assert_int_equal(t.nodes[i].epoch, 2);
    }
    assert_int_equal(t.primary, NO_NODE);
    pass(REPORT_LIFETIME);
    report(0, ROLE_STANDBY);
    report(1, ROLE_PRIMARY);
    pass(10 * SECOND);
    assert_int_equal(t.primary, 1);
    assert_int_equal(t.nodes[0].eligibility, ELIGIBILITY_NO_LOGIN);
    lose(1, LIVENESS_SUSPECT);
    pass(SECOND);
    assert_int_equal(t.primary, NO_NODE);
    lose(1, LIVENESS_DEAD);
    assert_int_equal(t.primary, 2);
    expect_job(JOB_FAILOVER, 1, 0, 0, 1);
}

TEST(a_lone_node_is_always_the_primary)
{
    start("backend_hostname0 = 'a'\nbackend_port0 = 5432\n");
    see(0, standby_on(1));
    assert_int_equal(t.primary, 0);
    assert_false(request(REQUEST_DETACH, 0));
    lose(0, LIVENESS_DEAD);
    assert_int_equal(t.primary, 0);
    see(0, foreign(primary_on(1)));
    assert_int_equal(t.nodes[0].status, NODE_UP);
}

TEST(a_reload_touches_only_the_nodes_that_changed)
{
    start_healthy(THREE_NODES);
    assert_true(request(REQUEST_DETACH, 2));
    configure("backend_hostname0 = 'a'\nbackend_port0 = 5432\nbackend_weight0 = 5\n"
              "backend_hostname1 = 'c'\nbackend_port1 = 5432\n");
    decide();
    assert_int_equal(t.primary, 0);
    assert_int_equal(t.nodes[0].epoch, 0);
    assert_int_equal(t.nodes[1].epoch, 1);
    assert_true(t.nodes[1].detached);
    assert_int_equal(t.nodes[2].status, NODE_UNUSED);
}

TEST(a_damaged_status_file_changes_nothing)
{
    static const char *const damaged[] = {
        "",
        "pgproxy status 2\ncluster 1 1 0\n",
        "pgproxy status 1\ncluster 1 4294967296 0\n",
        "pgproxy status 1\ncluster -1 1 0\n",
        "pgproxy status 1\ncluster 1 1 0\nnode detached other 5432 a",
        "pgproxy status 1\ncluster 1 1 0\nnode detached other 5432 a\nnode odd other 5432 b\n",
    };
    struct error err;

    start(THREE_NODES);
    for (size_t i = 0; i < ARRAY_LEN(damaged); i++)
        assert_false(status_parse(&t, damaged[i], &err));
    assert_true(status_parse(&t, "pgproxy status 1\ncluster 1 9 0\nnode down primary 1 z\n", &err));
    assert_false(t.nodes[0].detached);
    assert_int_equal(t.timeline, 0);
}

TEST(pgpools_status_file_is_read)
{
    struct error err;

    start(THREE_NODES);
    assert_false(status_parse_pgpool(&t, "up\ndown\n", &err));
    assert_false(status_parse_pgpool(&t, "up\ndowner\nup\n", &err));
    assert_true(status_parse_pgpool(&t, "down\ndown\ndown\n", &err));
    assert_false(t.nodes[1].detached);
    assert_true(status_parse_pgpool(&t, "up\ndown\nup\nunused\n", &err));
    assert_true(t.nodes[1].detached);
    assert_int_equal(t.nodes[2].status, NODE_WAITING);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_selection_waits_briefly_for_every_node),
        cmocka_unit_test(the_newest_timeline_wins_at_the_start),
        cmocka_unit_test(a_standby_on_a_newer_timeline_exposes_a_stale_primary),
        cmocka_unit_test(a_restart_within_the_retries_costs_nothing),
        cmocka_unit_test(a_full_primary_stays_the_primary),
        cmocka_unit_test(a_dead_primary_is_failed_over_once_and_waits_for_the_command),
        cmocka_unit_test(a_promotion_is_followed_and_never_undone),
        cmocka_unit_test(with_keep_a_rival_waits_until_the_incumbent_is_dead),
        cmocka_unit_test(writes_move_to_a_rival_that_a_standby_follows),
        cmocka_unit_test(writes_move_to_a_rival_when_the_incumbent_cannot_answer),
        cmocka_unit_test(writes_return_if_the_standbys_stay_and_never_go_to_that_rival),
        cmocka_unit_test(writes_stay_held_while_the_standbys_settle_nothing),
        cmocka_unit_test(an_operator_decides_between_rivals),
        cmocka_unit_test(a_second_promotion_to_the_same_timeline_is_a_new_rival),
        cmocka_unit_test(a_timeline_that_was_passed_over_is_forgotten_with_its_node),
        cmocka_unit_test(a_copy_that_ran_beside_the_primary_never_takes_its_place),
        cmocka_unit_test(the_same_data_at_another_address_takes_over),
        cmocka_unit_test(a_rival_that_changes_its_address_still_holds_writes),
        cmocka_unit_test(a_rival_holds_writes_after_a_restart_too),
        cmocka_unit_test(a_standby_on_a_newer_timeline_holds_writes),
        cmocka_unit_test(with_follow_writes_move_at_once),
        cmocka_unit_test(a_rebuild_has_no_time_limit_until_a_failover_waits_for_it),
        cmocka_unit_test(a_leader_takes_writes_only_while_its_agent_confirms_it),
        cmocka_unit_test(a_new_leaders_word_outweighs_the_old_ones),
        cmocka_unit_test(an_agent_does_not_vouch_for_another_clusters_server),
        cmocka_unit_test(a_paused_patroni_leaves_the_choice_to_the_servers),
        cmocka_unit_test(a_false_primary_can_be_detached),
        cmocka_unit_test(sibling_timelines_are_told_apart_by_position),
        cmocka_unit_test(an_ordinary_role_proves_a_standby_by_position),
        cmocka_unit_test(another_cluster_is_never_used),
        cmocka_unit_test(a_cluster_that_is_wholly_replaced_is_adopted),
        cmocka_unit_test(a_standby_rejoins_when_caught_up_but_not_too_often),
        cmocka_unit_test(a_detached_node_stays_out_until_it_is_attached),
        cmocka_unit_test(commands_beyond_the_queue_are_dropped_and_counted),
        cmocka_unit_test(bad_requests_are_refused),
        cmocka_unit_test(a_switchover_names_the_successor),
        cmocka_unit_test(suspension_defers_a_failover),
        cmocka_unit_test(flags_are_obeyed),
        cmocka_unit_test(a_monitor_with_no_login_guesses_in_turn),
        cmocka_unit_test(a_lone_node_is_always_the_primary),
        cmocka_unit_test(a_reload_touches_only_the_nodes_that_changed),
        cmocka_unit_test(a_damaged_status_file_changes_nothing),
        cmocka_unit_test(pgpools_status_file_is_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
