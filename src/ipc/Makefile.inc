libpgproxy_a_SOURCES += src/ipc/datagram.c src/ipc/ipc.c

check_PROGRAMS += test/unit/test_ipc
test_unit_test_ipc_LDADD = $(UNIT_LIBS)
