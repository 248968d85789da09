libpgproxy_a_SOURCES += src/net/loop.c src/net/socket.c src/net/stream.c
libpgproxy_a_SOURCES += src/net/pace.c src/net/ring.c src/net/tls.c src/net/tls_config.c
libpgproxy_a_SOURCES += src/net/http_client.c

check_PROGRAMS += test/unit/test_ring
test_unit_test_ring_LDADD = $(UNIT_LIBS)
