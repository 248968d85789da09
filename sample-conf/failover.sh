#!/bin/sh
# A failover_command: fences the old primary, makes sure that no standby still hears from it, and
# promotes the standby with the most WAL.
#
#   failover_command = '/etc/pgproxy/failover.sh /etc/pgproxy/fence %d %P %m %D db0:5432 db1:5432'
#
# After the five fixed arguments comes every node as HOST:PORT, in the order of their ids; write
# "-" for a gap in the numbering.
#
# The fence program is yours. It is run as "fence HOST PORT DATA_DIRECTORY" and must exit with 0
# only when that server can take no more writes and will not start by itself: cut its power, or
# detach its storage or network. Stopping it over ssh is enough for a switchover, but not for a
# machine that cannot be reached.
#
# psql logs in as PGUSER (default postgres) with the password in ~/.pgpass. The role needs
# pg_read_all_stats and EXECUTE on pg_promote.
#
# STREAM_WAIT is how many seconds standbys get to notice that the primary is gone. If the fence cuts
# the power, that takes up to their wal_receiver_timeout. Keep failover_command_timeout above it.
set -eu

: "${PGUSER:=postgres}" "${PGDATABASE:=postgres}" "${PGCONNECT_TIMEOUT:=5}" "${STREAM_WAIT:=30}"
export PGUSER PGDATABASE PGCONNECT_TIMEOUT

refuse() {
    echo "not promoting: $*"
    exit 1
}

# ask HOST:PORT SQL
ask() {
    psql -XAtqw -h "${1%:*}" -p "${1##*:}" -c "$2"
}

if [ $# -lt 7 ]; then
    echo "usage: $0 FENCE %d %P %m %D HOST:PORT HOST:PORT..." >&2
    exit 2
fi
fence=$1 failed=$2 old_primary=$3 preferred=$4 data=$5
shift 5

if [ "$failed" != "$old_primary" ]; then
    echo "node $failed was not the primary: nothing to do"
    exit 0
fi

# From here on the arguments are the other nodes.
id=0 old='' favourite=''
for node; do
    shift
    if [ "$id" = "$failed" ]; then
        old=$node
    elif [ "$node" != - ]; then
        set -- "$@" "$node"
    fi
    if [ "$id" = "$preferred" ]; then
        favourite=$node
    fi
    id=$((id + 1))
done
[ -n "$old" ] || refuse "node $failed is not among the arguments"

echo "fencing $old"
"$fence" "${old%:*}" "${old##*:}" "$data" || refuse "$old could not be fenced"

# Names the standbys whose source is not another of them, and so may be the old primary.
still_streaming() {
    for node; do
        source=$(ask "$node" "SELECT coalesce(sender_host || ':' || sender_port, 'hidden')
            FROM pg_stat_wal_receiver WHERE status IS NULL OR status = 'streaming'") || continue
        for other; do
            if [ "$source" = "$other" ]; then
                source=''
            fi
        done
        if [ -n "$source" ]; then
            printf ' %s' "$node"
        fi
    done
}

deadline=$(($(date +%s) + STREAM_WAIT))
while streaming=$(still_streaming "$@") && [ -n "$streaming" ]; do
    [ "$(date +%s)" -lt "$deadline" ] || refuse "still streaming from the old primary:$streaming"
    sleep 0.2
done

best='' most=-1
for node; do
    if ! wal=$(ask "$node" "SELECT CASE WHEN pg_is_in_recovery()
            THEN (greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0')::text
            ELSE 'primary' END"); then
        echo "$node cannot be asked, and is passed over"
    elif [ "$wal" = primary ]; then
        echo "$node is already a primary: nothing to do"
        exit 0
    elif [ "$wal" -gt "$most" ] || { [ "$wal" -eq "$most" ] && [ "$node" = "$favourite" ]; }; then
        best=$node most=$wal
    fi
done
[ -n "$best" ] || refuse "no standby answers"

echo "promoting $best"
if [ "$(ask "$best" "SELECT pg_promote()")" != t ]; then
    echo "$best has not finished its promotion"
    exit 1
fi
echo "$best is the primary"
