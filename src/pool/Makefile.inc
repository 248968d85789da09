libpgproxy_a_SOURCES += src/pool/cancel.c src/pool/open.c src/pool/pool.c \
	src/pool/server.c src/pool/share.c src/pool/upkeep.c
libpgproxy_a_SOURCES += src/pool/conduit.c src/pool/encrypt.c src/pool/password.c
libpgproxy_a_SOURCES += src/pool/acquire.c
