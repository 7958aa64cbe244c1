"""Reads the tables as a researcher would, in both formats and with both libraries."""

import duckdb
import pandas

for table in ["submissions", "runs", "scores", "reigns", "weights", "outputs"]:
    parquet, csv = pandas.read_parquet(f"parquet/{table}.parquet"), pandas.read_csv(f"csv/{table}.csv")
    described = pandas.read_csv("csv/dictionary.csv").query("table == @table")["column"]
    assert list(parquet.columns) == list(csv.columns) == list(described) and len(parquet) > 0
    numbers = parquet.select_dtypes("number").columns
    pandas.testing.assert_frame_equal(parquet[numbers].astype(float), csv[numbers].astype(float))

differences = duckdb.sql("""
    select correct - (select count(*) from 'parquet/outputs.parquet' o
                      where o.run = s.run and o.dataset = s.dataset and prediction = label)
    from 'csv/scores.csv' s
""").fetchall()
assert set(differences) == {(0,)}
