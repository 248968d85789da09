/* test_cluster.c - node state and requests across processes */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "cluster/cluster_writer.h"
#include "cluster/clusters.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

static bool
woken(void)
{
    eventfd_t count;

    return eventfd_read(cluster_wakeup_fd(), &count) == 0;
}

static usec_t
read_whole_view(void)
{
    struct node_view view;

    cluster_node(0, &view);
    assert_int_equal(view.lag_time, view.replayed_until);
    assert_int_equal(view.lag_bytes, view.replayed_until);
    return view.replayed_until;
}

TEST(a_writer_that_is_stopped_or_killed_leaves_whole_values)
{
    clusters_create();
    for (int round = 0; round < 20; round++) {
        usec_t before = read_whole_view();
        pid_t writer = fork();

        assert_true(writer >= 0);
        if (writer == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            for (usec_t i = before + 1;; i++)
                cluster_set_node(
                    0, &(struct node_view){.replayed_until = i, .lag_bytes = i, .lag_time = i});
        }
        while (read_whole_view() < before + 10000)
            continue;
        kill(writer, SIGSTOP);
        waitpid(writer, NULL, WUNTRACED);
        before = read_whole_view();
        kill(writer, SIGKILL);
        waitpid(writer, NULL, 0);
        assert_int_equal(read_whole_view(), before);
    }
}

TEST(the_version_ignores_positions)
{
    struct node_view view = {.status = NODE_UP, .readable = true};
    uint32_t version;

    clusters_create();
    assert_int_equal(cluster_primary(clusters_default()), NO_NODE);
    cluster_set_node(1, &view);
    version = cluster_version(clusters_default());
    view.replayed_until = 5;
    cluster_set_node(1, &view);
    cluster_set_epoch(1, 0);
    assert_int_equal(cluster_version(clusters_default()), version);
    cluster_set_epoch(1, 1);
    assert_int_not_equal(cluster_version(clusters_default()), version);
}

TEST(repeated_evidence_wakes_the_monitor_once)
{
    clusters_create();
    cluster_report_failure(1);
    assert_true(woken());
    cluster_report_failure(1);
    assert_false(woken());
    assert_true(cluster_take_failure(1));

    cluster_set_node(1, &(struct node_view){.role = ROLE_STANDBY});
    cluster_report_login(1, true);
    assert_false(woken());
    cluster_report_login(1, false);
    assert_true(woken());
    assert_int_equal(cluster_take_login(1), ROLE_PRIMARY);

    cluster_want_positions(clusters_default());
    assert_true(woken());
    assert_true(cluster_take_want(clusters_default()));
    cluster_want_positions(clusters_default());
    assert_false(woken());
    assert_false(cluster_await_want(clusters_default()));
    assert_true(cluster_take_want(clusters_default()));
    assert_true(cluster_await_want(clusters_default()));
    cluster_want_positions(clusters_default());
    assert_true(woken());
}

TEST(requests_are_bounded_ordered_and_answered)
{
    uint64_t tickets[MAX_REQUESTS], ticket = 0;
    struct cluster_request request;
    struct error err, refusal;

    clusters_create();
    for (int i = 0; i < MAX_REQUESTS; i++)
        tickets[i] = cluster_request(clusters_default(),
                                     &(struct cluster_request){REQUEST_DETACH, i, 0}, &err);
    assert_int_equal(cluster_request(clusters_default(), &(struct cluster_request){0}, &err), 0);
    for (int i = 0; i < MAX_REQUESTS; i++) {
        ticket = cluster_next_request(clusters_default(), ticket, &request);
        assert_int_equal(ticket, tickets[i]);
        assert_int_equal(request.node, i);
    }
    assert_int_equal(cluster_request_outcome(clusters_default(), tickets[0], &err),
                     REQUEST_PENDING);
    error_set(&refusal, "22023", "no");
    cluster_answer(clusters_default(), tickets[0], NULL);
    cluster_answer(clusters_default(), tickets[1], &refusal);
    assert_int_equal(cluster_request_outcome(clusters_default(), tickets[0], &err), REQUEST_DONE);
    assert_int_equal(cluster_request_outcome(clusters_default(), tickets[1], &err),
                     REQUEST_REFUSED);
    assert_string_equal(err.message, "no");

    ticket = cluster_request(clusters_default(), &(struct cluster_request){0}, &err);
    cluster_answer(clusters_default(), tickets[0], NULL); /* its slot now belongs to another */
    assert_int_equal(cluster_request_outcome(clusters_default(), ticket, &err), REQUEST_PENDING);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_writer_that_is_stopped_or_killed_leaves_whole_values),
        cmocka_unit_test(the_version_ignores_positions),
        cmocka_unit_test(repeated_evidence_wakes_the_monitor_once),
        cmocka_unit_test(requests_are_bounded_ordered_and_answered),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
