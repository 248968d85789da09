# One Makefile for the tree. Each directory lists its own files in a Makefile.inc.

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include -DSYSCONFDIR='"$(sysconfdir)"' $(DEPS_CFLAGS)
AM_CFLAGS = -std=c11 -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wformat=2 -Wno-format-truncation -fstack-protector-strong $(EXTRA_CFLAGS)
LDADD = libpgproxy.a $(DEPS_LIBS)

noinst_LIBRARIES = libpgproxy.a
libpgproxy_a_SOURCES =
bin_PROGRAMS =
check_PROGRAMS =
CLEANFILES =
EXTRA_DIST = LICENSE README.md doc include sample-conf

TESTS = $(check_PROGRAMS)
UNIT_LIBS = $(LDADD) $(CMOCKA_LIBS)

include src/base/Makefile.inc
include src/config/Makefile.inc
include src/wire/Makefile.inc
include src/sql/Makefile.inc
include src/net/Makefile.inc
include src/shared/Makefile.inc
include src/route/Makefile.inc
include src/pool/Makefile.inc
include src/session/Makefile.inc
include src/monitor/Makefile.inc
include src/process/Makefile.inc
