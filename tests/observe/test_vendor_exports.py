import json

from support.daemon import netreeve

# One set of this capture comes before its template. It is held and decoded, after the rest.
EARLY_DATA = {"v9_templates_with_data": {"records": 21, "bytes": 58329}}


def total(rows, key):
    values = [row[key] for row in rows if row[key] is not None]
    return sum(values) if values else None


def test_every_vendor_capture_decodes_to_the_agreed_values(data, capfd):
    from netreeve.cli.commands.analysis import flows

    cases = json.loads((data / "exports/expected.json").read_text())
    assert len(cases) >= 34
    for name, expected in cases.items():
        flows([data / f"exports/{name}.pcap"], as_json=True)
        rows = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
        if name in EARLY_DATA:
            assert {"records": len(rows), "bytes": total(rows, "bytes")} == EARLY_DATA[name]
            rows = rows[: expected["records"]]
        rates = sorted({row["sampling_rate"] for row in rows} - {None}) or None
        found = len(rows), total(rows, "bytes"), total(rows, "packets"), rates
        assert found == tuple(expected[key] for key in ("records", "bytes", "packets", "sampling_rates")), name
        assert expected["first"].items() <= rows[0].items(), name


def test_a_compressed_ipfix_file(data):
    assert len(netreeve("flows", data / "exports/example_flows.ipfix.gz", "--json").stdout.splitlines()) == 3979
