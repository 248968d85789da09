"""Two-phase commit: what the ledger costs, in shared memory and on disk."""

from contenders import pgbouncer, pgproxy
from loads import Pgbench

CLIENTS = (2, 10, 50, 100)
SERVER_SETTINGS = {"max_prepared_transactions": 2 * max(CLIENTS)}

WORK = "\\set id random(1, 1000000000000)\nBEGIN;\nINSERT INTO inserted VALUES (1, 'row');\n"
ONE_PHASE = WORK + "COMMIT;\n"
TWO_PHASES = WORK + "PREPARE TRANSACTION ':client_id-:id';\nCOMMIT PREPARED ':client_id-:id';\n"


def load(clients, script=TWO_PHASES):
    return Pgbench("-M simple", clients, script, warm_up=10)


def contenders(clients):
    pooling = pgproxy(pool_mode="transaction", pool_size=20)
    return [
        pooling("one phase", load=load(clients, ONE_PHASE)),
        pooling("shared memory"),
        pooling("disk", max_state_file_space=0),
        pgbouncer(pool_mode="transaction", default_pool_size=20),
    ]
