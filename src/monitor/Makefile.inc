libpgproxy_a_SOURCES += \
	src/monitor/command.c \
	src/monitor/command_line.c \
	src/monitor/election.c \
	src/monitor/evidence.c \
	src/monitor/health.c \
	src/monitor/knock.c \
	src/monitor/link.c \
	src/monitor/login.c \
	src/monitor/login_error.c \
	src/monitor/member_store.c \
	src/monitor/members.c \
	src/monitor/members_json.c \
	src/monitor/monitor.c \
	src/monitor/names.c \
	src/monitor/patroni.c \
	src/monitor/publish.c \
	src/monitor/rival.c \
	src/monitor/sampler.c \
	src/monitor/standing.c \
	src/monitor/status_file.c \
	src/monitor/status_text.c \
	src/monitor/survey.c \
	src/monitor/sync_query.c \
	src/monitor/topology.c \
	src/monitor/twin.c \
	src/monitor/wal_history.c

check_PROGRAMS += test/unit/test_cluster
test_unit_test_cluster_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_command_line
test_unit_test_command_line_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_members
test_unit_test_members_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_topology
test_unit_test_topology_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_wal_history
test_unit_test_wal_history_LDADD = $(UNIT_LIBS)
