libpgproxy_a_SOURCES += src/process/import_command.c src/process/authenticator_main.c
libpgproxy_a_SOURCES += src/process/set_password.c src/process/feed_main.c
libpgproxy_a_SOURCES += src/process/accept.c src/process/child.c src/process/daemon.c \
	src/process/listeners.c src/process/log_channel.c src/process/log_file.c \
	src/process/log_format.c src/process/log_record.c src/process/logger.c \
	src/process/monitor_main.c src/process/options.c src/process/fd_exhaustion.c src/process/spares.c \
	src/process/spawn.c src/process/supervisor.c src/process/workers.c
libpgproxy_a_SOURCES += src/process/admin_main.c src/process/child_check.c src/process/monitor_check.c
libpgproxy_a_SOURCES += src/process/listener.c src/process/notify.c src/process/socket_files.c

bin_PROGRAMS += pgproxy
pgproxy_SOURCES = src/process/main.c

check_PROGRAMS += test/unit/test_children test/unit/test_log_record
test_unit_test_children_LDADD = $(UNIT_LIBS)
test_unit_test_log_record_LDADD = $(UNIT_LIBS)
