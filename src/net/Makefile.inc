libpgproxy_a_SOURCES += src/net/loop.c
