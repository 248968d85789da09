libpgproxy_a_SOURCES += src/base/buf.c src/base/error.c src/base/hash.c src/base/log.c \
	src/base/util.c
libpgproxy_a_SOURCES += src/base/directory.c src/base/table.c
libpgproxy_a_SOURCES += src/base/text.c
