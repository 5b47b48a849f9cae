import gzip
import io
import json
import tarfile

import numpy as np
import pytest

from tidegate.backtest.traces import Reading, read_trace
from tidegate.errors import TidegateError

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 18:15:46.5000000,1500,30
2023-11-16 18:15:50.0000000,0,60
2023-11-16 18:16:46.2500000,3000,90
"""
AZURE_START = 1_700_158_546


@pytest.fixture
def read(tmp_path):
    def read_content(content, **options):
        (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(tmp_path / "trace", Reading(**options))

    return read_content


def rows(header, *times, delimiter=",", tokens=(("1500", "30"), ("0", "60"), ("3000", "90"))):
    lines = [header.split(","), *([time, *cells] for time, cells in zip(times, tokens, strict=True))]
    return "".join(delimiter.join(line) + "\n" for line in lines)


HEADER = "Time,Prompt tokens,Completion tokens"
SAME_AS_AZURE = {
    "plain": AZURE,
    "gzip": gzip.compress(AZURE.encode(), mtime=0),
    "excel": b"\xef\xbb\xbf" + AZURE.replace("\n", "\r\n").encode(),
    "old mac": AZURE.replace("\n", "\r"),
    "unicode text": AZURE.replace(",", "\t").encode("utf-16"),
    "title and blank rows": "Übersicht;;\n\n".encode("cp1252") + AZURE.replace("\n", "\n,,\n").encode(),
    "german": "sep=;\n" + AZURE.replace(",", ";").replace(".", ",").replace("2023-11-16", "16.11.2023"),
    "thousands": AZURE.replace("1500", '"1,500"').replace(",3000", ",3 000"),
    "unsorted and joined": "\n".join(AZURE.splitlines()[n] for n in (0, 3, 0, 1, 2)),
    "american": rows(HEADER, "11/16/2023 6:15:46.5 PM", "11/16/2023 6:15:50 PM", "11/16/23 6:16:46.25 pm"),
    "zones": rows(HEADER, "2023-11-16T18:15:46.5Z", "2023-11-16T19:15:50+01:00", "16 Nov 2023 13:16:46.25 -0500"),
    "two columns": AZURE.replace("TIMESTAMP", "Date,Time").replace("-16 ", "-16,"),
    "unix": rows(HEADER, "1700158546.5", "1700158550", "1700158606.25"),
    "unix ms": rows(HEADER, "1700158546500", "1700158550000", "1700158606250"),
    "json lines": "".join(
        json.dumps({"created": AZURE_START + time, "prompt_tokens": prompt, "completion_tokens": answer}) + "\n\n"
        for time, prompt, answer in [(0.5, 1500, 30), (4, None, 60), (60.25, 3000, 90)]
    ),
}


@pytest.mark.parametrize("content", SAME_AS_AZURE.values(), ids=SAME_AS_AZURE)
def test_a_row_per_request_reads_the_same_however_it_was_saved(read, content):
    workload = read(content)
    assert (workload.origin, workload.arrivals.tolist()) == (AZURE_START, [0.5, 4, 60.25])
    assert (workload.units.tolist(), workload.seconds.tolist()) == ([1530, 60, 3090], [2, 2, 5])


def test_mooncake_counts_milliseconds(read):
    lines = [{"timestamp": ms, "input_length": 0, "output_length": 30, "hash_ids": [1]} for ms in (0, 0, 3500)]
    assert read("\n".join(map(json.dumps, lines))).arrivals.tolist() == [0, 0, 3.5]


def test_what_is_ambiguous_can_be_stated(read):
    assert read("time\n01/02/2024 00:00\n02/02/2024 00:00", time_format="%d/%m/%Y %H:%M").arrivals[1] == 86400
    assert read("time\n45246.5\n45246.75", time_unit="days").origin == 1_700_136_000
    assert read("time\n0\n2", time_unit="min").arrivals.tolist() == [0, 120]


def test_rows_to_the_minute_are_spread_once_they_have_a_count(read):
    arrivals = read("time,count\n11/16/2023 18:15,1\n11/16/2023 18:15,1\n11/16/2023 18:16,1\n").arrivals
    assert (arrivals // 60).tolist() == [0, 0, 1]
    assert arrivals[0] != arrivals[1]


def test_durations_beat_tokens_and_the_option_beats_both(read):
    content = "time,duration_ms,output_tokens\n" + "".join(f"{n},1500,900\n" for n in range(2000))
    assert set(read(content).seconds) == {1.5}
    assert read(content, service=8).seconds.mean() == pytest.approx(8, rel=0.1)


def test_counts_are_exact_and_a_missing_row_is_a_quiet_interval(read):
    workload = read("timestamp,requests\n0,5\n60,0\n120,7\n300,2\n300,1\n")
    assert np.bincount((workload.arrivals // 60).astype(int)).tolist() == [5, 0, 7, 0, 0, 3]
    assert workload.span == 360


@pytest.mark.parametrize("content", ["t,rps\n0,2\n3600,2", "t\n" + "\n".join(map(str, np.arange(0, 7200, 0.5)))])
def test_a_trace_can_be_scaled(read, content):
    assert len(read(content, scale=2.5).arrivals) == pytest.approx(36_000, rel=0.02)
    assert len(read(content, scale=0.25).arrivals) == pytest.approx(3600, rel=0.05)
    assert read(content, peak_slots=10).seconds.sum() / 7200 == pytest.approx(10, rel=0.06)


def test_batch_rows_become_jobs(read):
    workload = read("time,lane,due,duration\n0,,,1\n5,batch,3600,10\n5,Batch,3600,30\n9,batch,,4\n")
    assert len(workload.arrivals) == 1
    assert workload.jobs.tolist() == [(5, 3605, 2, 1000, 20), (9, 86409, 1, 200, 4)]


SERVEGEN = "0,2.5,1.2,Gamma,0.5,1e-05\n600,0,0,,0,0\n1200,1.25,1.1,Weibull,0.7,0.25\n"


@pytest.mark.parametrize(
    "content",
    [
        SERVEGEN.replace(",", ", "),
        SERVEGEN.replace(",", ";").replace(".", ","),
        SERVEGEN.replace("1e-05", "1E-05").replace("0,2.5", "0.0,2.5"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in SERVEGEN.splitlines()),
        SERVEGEN.replace("\n", ",\n"),
        "Client 5,,,,,\n\n" + SERVEGEN,
    ],
    ids=["spaces", "decimal commas", "number formats", "quoted", "trailing commas", "title"],
)
def test_a_servegen_client_is_read_however_it_was_saved(read, content):
    assert read(content).arrivals.tolist() == read(SERVEGEN).arrivals.tolist()


def test_rows_under_an_unknown_header_do_not_pass_for_servegens(read):
    with pytest.raises(TidegateError, match="no header with a column of times"):
        read("when,a,b,c,d,e\n" + SERVEGEN)


def test_json_lines_may_have_comments(read):
    assert read('// exported\n{"ts": 1}\n# later\n{"ts": 5}\n').arrivals.tolist() == [0, 4]


def servegen(*clients):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for number, rates in enumerate(clients):
            text = "".join(
                f"{600 * n},{rate},1.2,{'Gamma' if rate else ''},0.5,1e-05\n" for n, rate in enumerate(rates)
            )
            member = tarfile.TarInfo(f"data/m/chunk-{number}-trace.csv")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def test_servegen_clients_add_up_and_gaps_in_collection_are_bridged(read):
    archive = servegen([10, 10, 1, 0, 2, 10, 10], [20, 20, 3, 0, 1, 20, 0])

    def rates(**options):
        return np.bincount((read(archive, **options).arrivals // 600).astype(int), minlength=7) / 600

    assert rates() == pytest.approx([30] * 6 + [10], rel=0.04)
    assert rates(client=1) == pytest.approx([20] * 6 + [0], rel=0.04)
    with pytest.raises(TidegateError, match="no client 2"):
        read(archive, client=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header with a column of times"),
        ("a,b\n1,2\n", "no header with a column of times"),
        ("time,count\n", "has no rows"),
        ("time,count\n0,0\n60,0\n", "no interactive requests"),
        ("time,count\n0,5\n", "two different times"),
        ("time,timestamp\n1,2\n", "line 1: two columns give the time"),
        (AZURE + "Total,4500,180\n", "line 5: 'Total' is not a date"),
        (AZURE + ",4500,180\n", "line 5: it gives no time"),
        (AZURE.replace("1500", "1,500"), "line 2: it has 4 cells, and the header has 3"),
        (AZURE.replace(",60", ",#N/A"), "line 3: '#N/A' is not a number"),
        (AZURE.replace(",60", ",-60"), "line 3: '-60' must be a whole number"),
        ("time,count\n0,\n60,\n", "line 2: '' is not a number"),
        ("time,count\n0,nan\n", "line 2: 'nan' must be"),
        ("time;count\n0;2.000\n", "line 2: '2.000' could be a fraction or thousands"),
        ("time\n01/02/2024 10:00\n", "line 2: '01/02/2024' could be several dates"),
        ("time\n15:46.7\n", "line 2: .* --time-format"),
        ("time\n1.70016E+12\n", "line 2: a spreadsheet has rounded"),
        ("time\n11/16/2023 18:15\n11/16/2023 18:15\n11/16/2023 18:16\n", "every time is a whole minute"),
        ("date,time\n2023-11-16,0.76\n2023-11-17,0.25\n", "has dates, but its times are not like 18:15:46"),
        ("time\n45246.76\n", "may be a spreadsheet's dates"),
        ("time\n0\n99999999\n", "the limit is 366"),
        ("time,count\n0,1e12\n60,1\n", "the limit is 20,000,000"),
        ("time,duration\n0,1e9\n", "line 2: a request may take a day at most"),
        ("time\n1900-01-01 10:00\n", "outside the years 1970 to 2096"),
        ("time,lane\n0,slow\n", "line 2: the lane is 'slow'"),
        ('{"time": 1}\n{"time": \n', "line 2: each line must be one whole JSON object"),
        ('[{"time": 1}]', "line 1: each line must be"),
        (b"PK\x03\x04rest", "save it as CSV"),
        (gzip.compress(AZURE.encode(), mtime=0)[:-20], "can't read"),
    ],
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(TidegateError, match=message):
        read(content)
