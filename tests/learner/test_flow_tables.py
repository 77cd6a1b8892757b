import gzip
import json

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from typer.testing import CliRunner

from netreeve.app.flow_learning import Reading, labelled_rows, train_on_flows
from netreeve.cli.main import application
from netreeve.decide.learner import trees
from netreeve.decide.learner.model import merit
from netreeve.decide.learner.training import Plan
from netreeve.model.errors import InputError
from netreeve.store import models

NAMES = {6: "tcp", 17: "udp"}


def cic(f):
    return {
        "Unnamed: 0": 7, " Source IP": "192.0.2.1" if f["attack"] else "192.0.2.2", " Source Port": f["sport"], " Destination Port": f["dport"],
        " Protocol": f["proto"], " Flow Duration": f["ms"] * 1000, " Total Fwd Packets": f["packets"], " Total Backward Packets": f["replies"],
        "Total Length of Fwd Packets": f["payload"], " Total Length of Bwd Packets": f["back"], "Flow Bytes/s": "Infinity",
        " Inbound": int(f["attack"]), " Label": "DrDoS_NTP" if f["attack"] else "BENIGN",
    }  # fmt: skip


def ton(f):
    return {
        "src_port": f["sport"], "dst_port": f["dport"], "proto": NAMES[f["proto"]], "duration": f["ms"] / 1000, "src_bytes": f["payload"],
        "dst_bytes": f["back"], "src_pkts": f["packets"], "dst_pkts": f["replies"], "label": int(f["attack"]), "type": "ddos" if f["attack"] else "normal",
    }  # fmt: skip


def netflow(f):
    return {
        "L4_SRC_PORT": f["sport"], "L4_DST_PORT": f["dport"], "PROTOCOL": f["proto"], "FLOW_DURATION_MILLISECONDS": f["ms"],
        "IN_BYTES": f["payload"] + f["header"] * f["packets"], "IN_PKTS": f["packets"], "OUT_BYTES": f["back"] + f["header"] * f["replies"], "OUT_PKTS": f["replies"],
    }  # fmt: skip


def zeek(f):
    return {
        "ts": 1.5, "id.orig_p": f["sport"], "id.resp_p": f["dport"], "proto": NAMES[f["proto"]], "duration": f["ms"] / 1000,
        "orig_bytes": f["payload"], "resp_bytes": f["back"], "orig_pkts": f["packets"], "resp_pkts": f["replies"],
    }  # fmt: skip


def table(rows, separator=",", without=()):
    names = [name for name in rows[0] if name.strip() not in without]
    return "".join(separator.join(map(str, line)) + "\n" for line in [names, *([r[n] for n in names] for r in rows)])


def written(folder, text, name="table.csv"):
    (folder / name).write_text(text)
    return folder / name


@pytest.fixture(scope="module")
def model(tmp_path_factory, command, flows):
    folder = tmp_path_factory.mktemp("model")
    source = written(folder, table([cic(f) for f in flows(600, 1)]))
    report = command("learn", "train", source, "--model", folder / "m")
    assert {trial["kind"] for trial in report["candidates"]} == {"forest", "extra-trees", "perceptron"}
    return folder / "m"


def test_every_format_gives_the_same_scores(tmp_path, command, flows, model):
    sample = flows(200, 2)
    texts = [
        table([cic(f) for f in sample], without=["Label"]),
        "Export\n\n" + table([ton(f) for f in sample], ";").replace(".", ","),
        table([netflow(f) for f in sample]),
        "#separator \\x09\n#path\tconn\n#fields\t"
        + table([zeek(f) for f in sample], "\t").replace("\n", "\n#types\ttime\n", 1)
        + "#close\t2026\n",
        "".join(json.dumps(zeek(f)) + "\n" for f in sample),
    ]
    results = []
    for text in texts:
        (tmp_path / "t").write_bytes(gzip.compress(text.encode()))
        results.append(command("learn", "predict", tmp_path / "t", "--model", model))
    assert results[0]["attack"] == [f["attack"] for f in sample]
    assert all(result == results[0] for result in results)


def test_leaking_columns_are_used_only_when_named(tmp_path, flows):
    source = written(tmp_path, table([cic(f) for f in flows(50, 1)]))
    flipped = written(tmp_path, table([cic(f) | {" Inbound": 5, " Source IP": "x"} for f in flows(50, 1)]), "other")
    assert np.array_equal(*(labelled_rows([path], Reading(), print).values for path in (source, flipped)))
    assert "column:inbound" in labelled_rows([source], Reading(keep=["Inbound"]), print).names


def test_repeats_count_once_and_scans_are_not_floods(tmp_path, command, flows, model):
    rows = [ton(f) for f in flows(40, 3)]
    rows += [row | {"src_port": 9} for row in rows] + [rows[0] | {"label": 1, "type": "scanning"}]
    source = written(tmp_path, table(rows))
    for options, count in (((), 40), (("--all-rows",), 80), (("--all-rows", "--other-attacks", "attack"), 81)):
        measured = command("learn", "evaluate", source, "--model", model, *options)
        assert measured["attacks"] + measured["normal"] == count


def test_missing_columns_and_infinity(tmp_path, command, flows, model):
    sample = flows(100, 4)
    rows = [cic(f) | {" Flow Duration": "Infinity" if i % 2 else "NaN"} for i, f in enumerate(sample)]
    source = written(tmp_path, table(rows, without=["Source Port"]))
    assert command("learn", "predict", source, "--model", model)["attack"] == [f["attack"] for f in sample]
    assert (
        command("learn", "train", source, "--model", tmp_path / "m", "--method", "paper")["model"]["held_back"]["f1"]
        > 0.9
    )
    with pytest.raises(InputError, match="a packet count"):
        command("learn", "predict", written(tmp_path, table(rows, without=["Total Fwd Packets"])), "--model", model)
    with pytest.raises(InputError, match="line 2: Total Fwd Packets 'many'"):
        command(
            "learn", "predict", written(tmp_path, table([rows[0] | {" Total Fwd Packets": "many"}])), "--model", model
        )
    assert command("learn", "predict", written(tmp_path, table(rows).split("\n")[0]), "--model", model)["attack"] == []


def test_one_class_leaves_the_old_model(tmp_path, command, flows, model):
    before = model.read_bytes()
    source = written(tmp_path, table([cic(f) for f in flows(60, 1) if f["attack"]]))
    with pytest.raises(InputError, match="0 normal"):
        command("learn", "train", source, "--model", model)
    assert model.read_bytes() == before
    assert command("learn", "evaluate", source, "--model", model)["false_positives"] is None


def test_repeats_are_found_in_any_column_order(tmp_path, flows):
    rows = [ton(f) for f in flows(40, 3)]
    files = written(tmp_path, table(rows)), written(tmp_path, table([dict(reversed(r.items())) for r in rows]), "other")
    assert len(labelled_rows(files, Reading(), print)) == 40


def test_labels_as_people_write_them(tmp_path, flows):
    def labels(*cells, keep=()):
        rows = [netflow(flows(2, 1)[0]) | cell for cell in cells]
        return labelled_rows(
            [written(tmp_path, table(rows))], Reading(distinct=False, keep=keep), print
        ).labels.tolist()

    normal = ["Normal traffic", "not ddos", "Non-Attack", "legit", "good", "N", "Benign."]
    floods = ["TFTP", "NTP", "NetBIOS", "abnormal", "Y", "1"]
    assert labels(*({"Label": word} for word in [*normal, "unknown", "", *floods])) == [0] * 7 + [1] * 6
    assert labels({"type": "IPv4", "Label": 0}, {"type": "IPv4", "Label": 1}) == [0, 1]
    with pytest.raises(InputError, match="line 3: Label '-1' could mean normal or attack"):
        labels({"Label": 1}, {"Label": -1})
    with pytest.raises(InputError, match="cannot be kept"):
        labels({"Label": 1}, keep=["Label"])


def test_counts_are_whole_and_may_be_grouped(tmp_path, flows):
    def payload(cell):
        source = written(tmp_path, table([ton(flows(2, 1)[0]) | {"src_bytes": cell}], ";"))
        return labelled_rows([source], Reading(), print).only(["payload"]).values.item()

    assert [payload(cell) for cell in ("2.163", "2,163", "2 163", "2163.0")] == [2163] * 4
    for cell in ("-5", "0.25"):
        with pytest.raises(InputError, match=f"line 2: src_bytes '{cell}'"):
            payload(cell)


def test_training_overwrites_only_a_model(tmp_path, command, flows):
    text = table([cic(f) for f in flows(60, 1)])
    source, other = written(tmp_path, text), written(tmp_path, text, "other.csv")
    for path, cause in ((other, "not overwritten"), (source, "not overwritten"), (".", "is a folder")):
        with pytest.raises(InputError, match=cause):
            command("learn", "train", source, "--model", path)
    assert other.read_text() == source.read_text() == text


def test_damaged_models_are_refused(tmp_path, model):
    whole, path, random = model.read_bytes(), tmp_path / "m", np.random.default_rng(1)
    for cut in random.integers(0, len(whole), 20):
        path.write_bytes(whole[:cut])
        with pytest.raises(InputError, match="damaged"):
            models.load(path)
    for field, value in (("left", 10**6), ("left", 0), ("feature", 99), ("value", np.nan)):
        arrays = models.read_arrays(model)
        arrays["nodes"][field][2] = value
        models.write_arrays(path, arrays)
        with pytest.raises(InputError, match="damaged"):
            models.load(path)
    with path.open("wb") as out:
        np.savez(out, format=1, card=np.array([{}], object))
    with pytest.raises(InputError, match="damaged"):
        models.load(path)


@pytest.mark.parametrize("method", [RandomForestClassifier, ExtraTreesClassifier])
def test_the_kernel_agrees_with_scikit_learn(method):
    random = np.random.default_rng(1)
    values = np.exp(random.normal(0, 6, (2031, 6))).astype(np.float32)
    ensemble = method(10, min_samples_leaf=2, random_state=1).fit(values[:1000], random.random(1000) < 0.4)
    flat = trees.flattened(ensemble)
    assert flat.is_sound(6)
    assert np.allclose(flat.score(values), ensemble.predict_proba(values)[:, 1], atol=1e-6)
    roots = np.mean([tree.tree_.value[0, 0, 1] for tree in ensemble.estimators_])
    assert flat.score(np.full((1, 6), np.nan))[0] == pytest.approx(roots, abs=1e-4)


def test_a_vector_left_out_of_training(data):
    files = sorted((data / "flow-tables").glob("cicddos2019_*"))
    known, new = (
        labelled_rows([f for f in files if ("DNS" in f.name) == out], Reading(), print) for out in (False, True)
    )
    measured = merit(train_on_flows(known, Plan("forest")).model.flags(new), new.labels)
    assert measured.recall >= 0.97
    assert measured.false_positives <= 0.015


def test_training_says_when_it_misses_the_bound(tmp_path, flows):
    rows = [ton(f) | {"label": i % 2, "type": ""} for i, f in enumerate(flows(60, 1))]
    words = ["learn", "train", written(tmp_path, table(rows)), "--model", tmp_path / "m", "--method", "forest"]
    assert "more than the 0.50% asked for" in CliRunner().invoke(application(), list(map(str, words))).stderr
