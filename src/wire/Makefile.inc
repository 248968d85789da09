libpgproxy_a_SOURCES += src/wire/message.c src/wire/pending.c src/wire/request.c \
	src/wire/startup.c
