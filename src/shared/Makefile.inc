libpgproxy_a_SOURCES += src/shared/segment.c
