libpgproxy_a_SOURCES += \
	src/session/state/overrides.c \
	src/session/state/pins.c \
	src/session/state/portal.c \
	src/session/state/session_settings.c \
	src/session/state/session_state.c \
	src/session/state/statement.c
libpgproxy_a_SOURCES += \
	src/session/client/client.c \
	src/session/client/identity.c \
	src/session/client/output.c
libpgproxy_a_SOURCES += \
	src/session/exec/accounting.c \
	src/session/exec/activity.c \
	src/session/exec/admin_control.c \
	src/session/exec/attempt.c \
	src/session/exec/background_lookup.c \
	src/session/exec/cancel.c \
	src/session/exec/catalog_query.c \
	src/session/exec/client_lookup.c src/session/exec/missed_statements.c \
	src/session/exec/client_limits.c src/session/exec/connection_wait.c \
	src/session/exec/detached_portal.c \
	src/session/exec/disconnect_check.c \
	src/session/exec/dispatch.c \
	src/session/exec/fence_wait.c \
	src/session/exec/forward.c \
	src/session/exec/idle_timeout.c \
	src/session/exec/input.c \
	src/session/exec/lease.c \
	src/session/exec/local_reply.c \
	src/session/exec/local_settings.c \
	src/session/exec/lookahead.c \
	src/session/exec/notifications.c \
	src/session/exec/pid_rewrite.c \
	src/session/exec/pid_statements.c \
	src/session/exec/pid_watch.c \
	src/session/exec/pending_commits.c \
	src/session/exec/pipeline.c \
	src/session/exec/plan_cache.c \
	src/session/exec/proxy_command.c \
	src/session/exec/query_reply.c \
	src/session/exec/recover.c \
	src/session/exec/reply.c \
	src/session/exec/role_commands.c \
	src/session/exec/route_unit.c \
	src/session/exec/savepoint.c \
	src/session/exec/settings_readback.c \
	src/session/exec/settings_sync.c \
	src/session/exec/startup_values.c \
	src/session/exec/side_effects.c \
	src/session/exec/signal_sql.c \
	src/session/exec/sql_text.c \
	src/session/exec/standby_conflict.c \
	src/session/exec/state_readback.c \
	src/session/exec/statement_log.c \
	src/session/exec/statement_sync.c \
	src/session/exec/termination_check.c \
	src/session/exec/transaction.c \
	src/session/exec/utility_tracking.c \
	src/session/exec/wait_timer.c \
	src/session/exec/write_hold.c
libpgproxy_a_SOURCES += \
	src/session/fast/auto_prepare.c \
	src/session/fast/batch.c \
	src/session/fast/batch_connection.c \
	src/session/fast/batch_messages.c \
	src/session/fast/cache_client.c \
	src/session/fast/cache_fill.c \
	src/session/fast/cache_read.c \
	src/session/fast/cached_statement.c \
	src/session/fast/cached_query.c \
	src/session/fast/fast_path.c \
	src/session/fast/query_source.c \
	src/session/fast/guarded_bind.c \
	src/session/fast/plan_timing.c \
	src/session/fast/read_cost.c \
	src/session/fast/run_time.c \
	src/session/fast/simple_unit.c
libpgproxy_a_SOURCES += \
	src/session/login/auth_query.c \
	src/session/login/backend_auth_check.c \
	src/session/login/client_auth.c \
	src/session/login/client_rule.c \
	src/session/login/console_link.c \
	src/session/login/database_entry.c \
	src/session/login/database_move.c \
	src/session/login/external_check.c \
	src/session/login/login.c \
	src/session/login/login_cache.c \
	src/session/login/login_trigger.c \
	src/session/login/startup.c
libpgproxy_a_SOURCES += \
	src/session/invariants.c \
	src/session/loop.c \
	src/session/session.c

check_PROGRAMS += test/unit/test_statement
test_unit_test_statement_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_client
test_unit_test_client_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_plan_timing
test_unit_test_plan_timing_LDADD = $(UNIT_LIBS)
libpgproxy_a_SOURCES += src/session/login/client_record.c src/session/login/pack.c \
	src/session/login/unpack.c
check_PROGRAMS += test/unit/test_lookup_urgency
test_unit_test_lookup_urgency_LDADD = $(UNIT_LIBS)
