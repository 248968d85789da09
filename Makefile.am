# One Makefile for the tree. Each directory lists its own files in a Makefile.inc.

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include -DSYSCONFDIR='"$(sysconfdir)"' $(DEPS_CFLAGS)
AM_CFLAGS = -std=c11 -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wformat=2 -Wno-format-truncation -fstack-protector-strong $(EXTRA_CFLAGS)
LDADD = libpgproxy.a $(DEPS_LIBS)

ARFLAGS = cr
noinst_LIBRARIES = libpgproxy.a
libpgproxy_a_SOURCES =
bin_PROGRAMS =
check_PROGRAMS =
CLEANFILES =
EXTRA_DIST = LICENSE README.md dev doc include sample-conf src test \
	.ci .clang-format .clang-tidy .mypy.ini .ruff.toml

TESTS = $(check_PROGRAMS)
UNIT_LIBS = $(LDADD) $(CMOCKA_LIBS)

include src/base/Makefile.inc
include src/config/Makefile.inc
include src/wire/Makefile.inc
include src/sql/Makefile.inc
include src/net/Makefile.inc
include src/shared/Makefile.inc
include src/route/Makefile.inc
include src/report/Makefile.inc
include src/auth/Makefile.inc
include src/pool/Makefile.inc
include src/session/Makefile.inc
include src/monitor/Makefile.inc
include src/admin/Makefile.inc
include src/process/Makefile.inc
include src/ctl/Makefile.inc
include src/setup/Makefile.inc

# Samples get a suffix, so that an installation never overwrites a configuration.
install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(sysconfdir)" "$(DESTDIR)$(docdir)/doc"
	for file in $(srcdir)/sample-conf/*; do \
		if test -x $$file; then mode=755; else mode=644; fi; \
		$(INSTALL) -m $$mode $$file "$(DESTDIR)$(sysconfdir)/$${file##*/}.sample" || exit; \
	done
	$(INSTALL_DATA) $(srcdir)/README.md $(srcdir)/LICENSE "$(DESTDIR)$(docdir)"
	$(INSTALL_DATA) $(srcdir)/doc/* "$(DESTDIR)$(docdir)/doc"

uninstall-local:
	for file in $(srcdir)/sample-conf/*; do \
		rm -f "$(DESTDIR)$(sysconfdir)/$${file##*/}.sample"; \
	done
	for file in README.md LICENSE $(srcdir)/doc/*; do \
		rm -f "$(DESTDIR)$(docdir)/$${file#$(srcdir)/}"; \
	done

# Directories are distributed whole, so that nothing is forgotten, less what a build left in them.
dist-hook:
	chmod -R u+w $(distdir)
	cd $(distdir) && rm -f $(check_PROGRAMS) $(TEST_LOGS) && \
	find src test \( -name '*.o' -o -name '*.trs' -o -name '*~' -o -name .deps -o -name .dirstamp \
		-o -name __pycache__ -o -name '.*_cache' \) -prune -exec rm -rf {} +

# For clang-tidy.
.PHONY: print-compile-flags
print-compile-flags:
	@echo $(DEFS) $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(AM_CFLAGS)
