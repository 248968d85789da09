libpgproxy_a_SOURCES += src/shared/segment.c
libpgproxy_a_SOURCES += src/shared/stats.c
libpgproxy_a_SOURCES += src/shared/cluster.c
