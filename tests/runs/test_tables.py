import csv

import pandas as pd

from medexp.runs.tables import read_table, write_table


def test_text_stays_text_and_reads_back(tmp_path):
    names = ["=cmd()", "+1", "-2", "@a", "'quoted", "007", "NA", 'a,"b"', "영상"]
    rows = pd.DataFrame({"case": names, "=score": [-0.1] * len(names)})
    write_table(tmp_path / "t.csv", rows)
    with (tmp_path / "t.csv").open(encoding="utf-8") as file:
        header, *lines = csv.reader(file)
    assert not any(cell.startswith(tuple("=+-@")) for cell in [*header, *(line[0] for line in lines)])
    assert lines[0][1] == "-0.1"
    assert read_table(tmp_path / "t.csv").to_dict("list") == rows.to_dict("list")
