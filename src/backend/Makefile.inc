libpgproxy_a_SOURCES += src/backend/pending.c src/backend/prepared.c src/backend/settings.c
