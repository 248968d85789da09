/* test_topology.c - the monitor's decisions, with no server and no clock */
#include "topology_scenario.h"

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
