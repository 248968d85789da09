/* admin_main.c - the process behind the PCP and HTTP ports, and PgBouncer's console */
#include "admin/peer.h"
#include "config/load.h"
#include "ipc/ipc.h"
#include "process/listeners.h"
#include "process/log_channel.h"
#include "process/spawn.h"
#include "shared/control.h"

static void
on_reload(void)
{
    if (config_refresh())
        log_apply_settings();
}

static void
on_upgrade(void)
{
    peers_finish(loop_stop);
}

static void
on_stop(void)
{
    peers_stop(loop_stop);
}

static void
serve(enum service service, struct protocol *protocol)
{
    int fds[MAX_LISTENERS];

    for (int i = listeners_of(service, fds); i > 0; i--)
        peers_listen(protocol, fds[i - 1]);
}

void
admin_main(void)
{
    loop_init();
    process_on_signal(SIGHUP, on_reload);
    process_on_signal(SIGTERM, loop_stop);
    process_on_signal(STOP_SIGNAL, on_stop);
    process_on_signal(SIGQUIT, loop_stop);
    process_on_signal(UPGRADE_SIGNAL, on_upgrade);
    /* A request can be seen before the signal, and must not be answered from the old settings. */
    peers_start(on_reload);
    serve(SERVICE_PCP, &pcp_protocol);
    serve(SERVICE_HTTP, &http_protocol);
    if (conf->pgbouncer_console)
        console_start();
    listeners_follow(IPC_ADMIN);
    ipc_listen(IPC_ADMIN);
    group_pauses_start();
    loop_run();
}
