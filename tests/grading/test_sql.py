import json
import sqlite3
from contextlib import closing

import pytest

import stepwell
from stepwell import InputError, Rollout, Task
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import conversation, instructions
from stepwell.kinds.sql import SqlGrader

TABLES = "CREATE TABLE boats(name TEXT, length REAL, port TEXT); CREATE TABLE ports(port TEXT, land TEXT);"
ROWS = """INSERT INTO boats VALUES ('Ada', 12, 'Cork'), ('Bo', 7.1, 'Cork'), ('Cy; Jr', 10.2, 'Bergen');
INSERT INTO ports VALUES ('Cork', 'IE'), ('Bergen', 'NO');"""
LONG = "SELECT name FROM boats WHERE length > 9"
USUAL = instructions(None, large=False, own_reward=False, boxed_only=False)


def make_database(path, script=TABLES + ROWS):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spider #1?")
    make_database(folder / "database/harbour/harbour.sqlite", f"PRAGMA journal_mode = WAL; {TABLES}{ROWS}")
    make_database(folder / "database/zoo/zoo.sqlite", "CREATE TABLE pets(name TEXT)")
    return folder


@pytest.fixture(scope="module")
def grade(folder):
    with closing(SqlGrader(RewardSettings(database=folder, sql_seconds=0.5))) as grader:

        def grade(reference, reply, finish="stop", **source):
            task = Task(id="", kind="sql", answer=reference, **{"question": "?"} | (source or {"database": "harbour"}))
            return grader.verdict(task, Rollout(text=reply, finish=finish))

        yield grade


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        (LONG, f"Here it is:\n```sql\n-- long ones\n{LONG};\n```\nIt selects names."),
        (LONG, f"```sql {LONG}```"),
        (LONG, f"The query is `{LONG}`."),
        (LONG, f"<think>SELECT 1</think>{LONG.lower()};"),
        (LONG, f"To select the names from boats, use:\n\n{LONG}\n\nThis gives two rows."),
        (LONG, "SELECT b.name FROM boats b WHERE NOT length <= 9 ORDER BY 1 DESC"),
        (LONG, f"WITH long AS ({LONG}) SELECT * FROM long"),
        ("SELECT name, port FROM boats", "SELECT port, name FROM boats"),
        ("SELECT avg(length) FROM boats", "SELECT sum(length / 3) FROM boats"),
        ("SELECT port FROM boats WHERE name = 'Cy; Jr'", "SELECT port FROM boats WHERE name LIKE 'Cy;%';"),
        ("SELECT name FROM (SELECT name FROM boats ORDER BY length)", "SELECT name FROM boats"),
        (LONG, "SELECT name FROM boats, json_each('[9]') WHERE length > value"),
    ],
)
def test_the_same_result_is_right(grade, reference, reply):
    verdict = grade(reference, reply)
    assert verdict.correct, verdict.reason


@pytest.mark.parametrize(
    ("reference", "reply", "reason"),
    [
        (LONG, LONG.replace(">", "<"), "result differs"),
        (LONG, LONG.replace("name", "name, port"), "result differs"),
        (LONG, "SELECT nome FROM boats", "no such column"),
        (LONG, "SELECT 'Ada' UNION SELECT 'Cy; Jr'", "reads no table"),
        (LONG, f"{LONG}; SELECT name FROM boats", "several"),
        (LONG, f"```sql\nSELECT 1\n```\nor\n```sql\n{LONG}\n```", "several"),
        (LONG, "No idea.", "no query"),
        (LONG, "SELECT '\0\ud800'; ", "fails"),
        ("SELECT port FROM boats", "SELECT DISTINCT port FROM boats", "result differs"),
        (f"{LONG} ORDER BY length", LONG, "another order"),
        (f"{LONG} UNION SELECT port FROM ports ORDER BY 1 DESC", f"{LONG} UNION SELECT port FROM ports", "order"),
        (f"{LONG}9", f"{LONG}8", "queries differ"),
        ("SELECT count(*) FROM boats WHERE length > 99", "SELECT count(*) FROM ports WHERE 0", "queries differ"),
    ],
)
def test_another_result_is_wrong(grade, reference, reply, reason):
    verdict = grade(reference, reply)
    assert verdict.correct is False
    assert reason in verdict.reason


def test_a_query_that_is_cut_off_counts_only_if_it_has_ended(grade):
    assert [grade(LONG, text, "length").correct for text in (LONG, f"{LONG}; It", f"```\n{LONG}```")] == [0, 1, 1]


@pytest.mark.parametrize(
    ("reference", "reply", "right"),
    [
        (LONG, 'select B."Name" as n from BOATS as b where 9 < b.length;', True),
        (f'{LONG} AND port = "Cork"', "SELECT name FROM boats WHERE (port = 'Cork') AND length > 9", True),
        (f'{LONG} AND port = "Cork"', f'{LONG} AND port = "cork"', False),
        (
            "SELECT T1.name, T2.land FROM boats AS T1 JOIN ports AS T2 ON T1.port = T2.port ORDER BY T1.name ASC",
            "SELECT land, name FROM boats INNER JOIN ports ON ports.port = boats.port ORDER BY name",
            True,
        ),
        (
            "SELECT port, COUNT(*) FROM boats GROUP BY port ORDER BY COUNT(*) DESC",
            "SELECT port, count(*) AS n FROM boats GROUP BY 1 ORDER BY n DESC",
            True,
        ),
        (f"SELECT max(a.name) FROM ({LONG}) AS a", f"SELECT max(name) FROM ({LONG})", True),
        (f"{LONG} ORDER BY name", f"{LONG} ORDER BY name DESC", False),
        ("SELECT count(*) + 1 FROM boats", "SELECT count(*) + 1 FROM ports", False),
        ("SELECT max(length) FROM boats", "SELECT min(length) FROM boats", False),
        (LONG, LONG.replace(">", ">="), False),
    ],
)
def test_on_empty_tables_the_normalised_queries_are_compared(grade, reference, reply, right):
    assert grade(reference, reply, schema=TABLES).correct is right


def test_a_row_may_create_and_fill_its_own_tables(grade):
    other = "SELECT name FROM boats WHERE length > 10"
    assert grade(LONG, other, schema=f"PRAGMA foreign_keys=OFF; BEGIN; {TABLES}{ROWS} COMMIT;").correct
    assert grade(LONG, LONG.lower(), question=f"Given {TABLES} which boats are long?").correct


def test_nothing_is_written(grade, folder, tmp_path):
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    for statement in ("DELETE FROM boats", "DROP TABLE boats", "WITH x AS (SELECT 1) DELETE FROM boats"):
        assert "not authorized" in grade(LONG, statement).reason
    assert "not authorized" in grade(LONG, f"SELECT load_extension('{tmp_path}/x')").reason
    for statement in (f"ATTACH '{tmp_path}/x.db' AS x", f"VACUUM INTO '{tmp_path}/x.db'"):
        assert grade(statement, LONG).score is None
        assert grade(LONG, LONG, schema=f"{TABLES}{statement}").score is None
    assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before
    assert not list(tmp_path.iterdir())


def test_time_memory_and_rows_are_bounded(grade):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n CROSS JOIN boats"
    assert "--sql-seconds" in grade(LONG, endless.format("count(*)")).reason
    assert grade(LONG, endless.format("i")).reason == "the result differs"
    assert "memory" in grade(LONG, "SELECT randomblob(900000000) FROM boats").reason
    assert grade(LONG, f"{LONG} AND 1").correct


def test_a_reference_that_does_not_run_is_unscorable(grade):
    assert [grade("SELECT nome FROM boats", reply).score for reply in (LONG, "")] == [None, None]
    assert "holds no '../zoo'" in grade(LONG, LONG, database="../zoo").reason


def test_bad_or_missing_databases_are_named(tmp_path):
    rows = [{"question": "Which are long?", "answer": LONG, "kind": "sql", "response": LONG}]
    lines = stepwell.grade([rows[0] | {"response": text} for text in (f"```sql\n{LONG.lower()};```", f"{LONG}9")])
    assert [(line["correct"], "--database" in line["reason"]) for line in lines] == [(True, True), (False, True)]
    (tmp_path / "notes.db").write_text("These are only notes. " * 10)
    for location, message in ((tmp_path / "none", "holds no database"), (tmp_path / "notes.db", "as SQLite")):
        with pytest.raises(InputError, match=message):
            stepwell.grade(rows, database=location)


def test_each_task_is_shown_its_own_tables_once(folder):
    rows = [{"db_id": name, "question": "Which?", "query": LONG} for name in ("harbour", "zoo")]
    rows.append({"db_id": "zoo", "messages": [{"role": "user", "content": "Which?"}], "query": LONG})
    tasks = read_tasks(rows, DataSettings(database=folder))
    assert read_tasks([Task(id="", question="?", kind="sql", database="zoo")], DataSettings(database=folder))[
        0
    ].shared_schema
    prompts = [json.dumps(conversation(task, USUAL)) for task in tasks]
    assert [(text.count("TABLE boats"), text.count("TABLE pets")) for text in prompts] == [(1, 0), (0, 1), (0, 1)]
    assert "TABLE boats" in conversation(tasks[0], {})[0]["content"]
