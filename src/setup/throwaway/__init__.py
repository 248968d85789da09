"""The parts of pgproxy_setup that know nothing of pgproxy."""
