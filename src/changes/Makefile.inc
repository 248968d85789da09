libpgproxy_a_SOURCES += src/changes/commits.c src/changes/relcache.c
