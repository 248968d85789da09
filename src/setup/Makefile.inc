bin_SCRIPTS = pgproxy_setup
CLEANFILES += pgproxy_setup

pgproxy_setup: src/setup/pgproxy_setup.py
	$(AM_V_GEN)$(INSTALL_SCRIPT) $(srcdir)/src/setup/pgproxy_setup.py $@
