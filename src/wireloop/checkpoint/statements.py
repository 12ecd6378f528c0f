"""The journal's three tables and the statements on them, in SQL that SQLite and Postgres share."""

from functools import cache

SPAN = 1 << 30
"""A record's key is its log's id times this, plus its number. So an append touches no index but the key's."""

TABLES = (
    """CREATE TABLE {prefix}threads (
        name TEXT PRIMARY KEY, owner TEXT, parked INTEGER NOT NULL, status TEXT NOT NULL,
        updated BIGINT NOT NULL, step BIGINT, graph TEXT NOT NULL, kind TEXT NOT NULL, note TEXT NOT NULL
    ) {clustered}""",
    "CREATE INDEX wireloop_threads_by_time ON {prefix}threads (updated, name)",
    """CREATE TABLE {prefix}logs (
        id {serial}, thread TEXT NOT NULL, ns TEXT NOT NULL, prunings INTEGER NOT NULL,
        anchor_ns TEXT, anchor_number BIGINT, UNIQUE (thread, ns)
    )""",
    "CREATE TABLE {prefix}records (id {key}, body {blob} NOT NULL)",
)

OWNED = "SELECT 1 FROM {prefix}threads WHERE name = ? AND owner = ? {locked}"
# A Postgres server that crashes forgets commits that it had not synced. Nothing may be built on top of a gap.
NOTHING_LOST = "(? = 0 OR EXISTS (SELECT 1 FROM {prefix}records WHERE id = ?))"
HAS_LOG = "EXISTS (SELECT 1 FROM {prefix}logs WHERE thread = name)"
THREADS = "SELECT name, owner, parked, status, updated, step, graph, kind, note FROM {prefix}threads WHERE "
TIME_OF_NTH_LATEST = "SELECT updated FROM {prefix}threads ORDER BY updated DESC LIMIT 1 OFFSET ?"

ACQUIRE = """
    INSERT INTO {prefix}threads AS old SELECT ?, ?, 0, 'crashed', ?, NULL, ?, ?, '' WHERE {commit_mode}
    ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, parked = 0, status = CASE
        WHEN old.owner IS NULL OR old.owner = excluded.owner THEN old.status
        WHEN old.parked = 1 THEN 'paused' ELSE 'crashed' END
    WHERE old.owner IS NULL OR old.parked = 1 OR old.owner IN (excluded.owner, ?)
    {returning} xmax = 0, xmax = 0 AND {sees_langgraph}"""
END = f"""
    UPDATE {{prefix}}threads SET owner = NULL, parked = 0, status = ?, updated = ?, step = COALESCE(?, step),
        note = ?, graph = COALESCE(NULLIF(?, ''), graph), kind = COALESCE(NULLIF(?, ''), kind)
    WHERE name = ? AND owner = ? AND {NOTHING_LOST} AND {{commit_mode}}"""
END_IF_WRITTEN = f"{END} AND {HAS_LOG}"
_IN_LOG = f"record.id > log.id * {SPAN} AND record.id < (log.id + 1) * {SPAN}"
LOGS = f"""
    SELECT id, ns, prunings, anchor_ns, anchor_number, (
        SELECT MAX(record.id) FROM {{prefix}}records AS record WHERE {_IN_LOG})
    FROM {{prefix}}logs AS log WHERE thread = ?"""
_OF_LOG = "SELECT record.id, body, prunings, anchor_ns, anchor_number FROM"
_JOINED = f"{_OF_LOG} {{prefix}}logs AS log, {{prefix}}records AS record WHERE thread = ? AND ns = ?"
_NEWEST = f"SELECT * FROM ({_JOINED} AND {_IN_LOG} ORDER BY record.id DESC LIMIT 1)"
# Postgres would sort the whole log to apply a LIMIT to a plain join, or in a young table to any range with
# two ends. A second trip costs more there, so this also brings enough for the records of a pause.
_NEWEST_FEW = f"""
    {_OF_LOG} {{prefix}}logs AS log, LATERAL (
        SELECT * FROM {{prefix}}records WHERE id < (log.id + 1) * {SPAN} ORDER BY id DESC LIMIT 6
    ) AS record WHERE thread = ? AND ns = ? AND record.id > log.id * {SPAN}"""
_AND_PART = f"UNION ALL {_JOINED} AND record.id BETWEEN log.id * {SPAN} + ? AND log.id * {SPAN} + ?"
# Two statements for the end of a log. Where there is none, the first gives a row of nulls if the thread may
# be in LangGraph's table. The second also brings a part of the log.
TAILS = (
    f"{_NEWEST} UNION ALL SELECT NULL, NULL, NULL, NULL, NULL WHERE {{sees_langgraph}} LIMIT 1",
    f"{_NEWEST} {_AND_PART}",
)
LATERAL_TAILS = (
    f"""SELECT * FROM (SELECT) AS one LEFT JOIN ({_NEWEST_FEW}) AS tail ON true
    WHERE id IS NOT NULL OR {{sees_langgraph}}""",
    f"{_NEWEST_FEW} {_AND_PART}",
)
CREATE_LOG = f"""
    INSERT INTO {{prefix}}logs (thread, ns, prunings, anchor_ns, anchor_number)
    SELECT ?, ?, ?, ?, CAST(? AS BIGINT) WHERE EXISTS ({OWNED}) AND {{commit_mode}}
    ON CONFLICT DO NOTHING {{returning}} id"""
ANCHOR_LOG = f"""
    UPDATE {{prefix}}logs SET anchor_ns = ?, anchor_number = ?
    WHERE id = ? AND EXISTS ({OWNED}) AND {{commit_mode}}"""
FIND_LOG = "SELECT id FROM {prefix}logs WHERE thread = ? AND ns = ?"
_READ = "SELECT id, body FROM {prefix}records WHERE id BETWEEN ? AND ? ORDER BY id"
BODIES = "SELECT body FROM {prefix}records WHERE id BETWEEN ? AND ? ORDER BY id"
READ_FORWARD, READ_BACKWARD = f"{_READ} LIMIT ?", f"{_READ} DESC LIMIT ?"


def latest_threads(statuses: int) -> str:
    return f"{THREADS} (updated > ? OR owner IS NOT NULL{' OR status = ?' * statuses}) AND {HAS_LOG}"


@cache
def search(needles: int) -> str:
    either = " OR ".join(["{body_contains}"] * needles)
    return f"""
        SELECT id, body FROM {{prefix}}records WHERE id BETWEEN ? AND ? AND ({either})
        ORDER BY id DESC LIMIT ?"""


def _pairs(rows: int) -> str:
    return "SELECT ?, ?" if rows == 1 else f"SELECT * FROM (VALUES {', '.join(['(?, ?)'] * rows)}) AS new"


@cache
def insert(rows: int) -> str:
    return f"INSERT INTO {{prefix}}records {_pairs(rows)}"


@cache
def append(rows: int, checks_for_loss: bool) -> str:
    intact = f"AND {NOTHING_LOST}" if checks_for_loss else ""
    return (
        f"INSERT INTO {{prefix}}records {_pairs(rows)} WHERE EXISTS ({OWNED}) {intact} AND {{commit_mode}} "
        "ON CONFLICT DO NOTHING"
    )


@cache
def start_log(rows: int) -> str:
    return f"""
        WITH log AS ({CREATE_LOG}), first (number, body) AS ({_pairs(rows)})
        INSERT INTO {{prefix}}records SELECT log.id * {SPAN} + number, body FROM log, first
        WHERE {NOTHING_LOST} ON CONFLICT DO NOTHING RETURNING id"""


@cache
def append_and_end(rows: int) -> str:
    return f"""
        WITH ended AS ({END} RETURNING 1)
        INSERT INTO {{prefix}}records {_pairs(rows)} WHERE EXISTS (SELECT 1 FROM ended)"""
