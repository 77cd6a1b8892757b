import pytest
from typer.testing import CliRunner

from netreeve.cli.main import application
from netreeve.cli.network_files import growth, share
from netreeve.model.errors import InputError
from netreeve.observe.topologies import read_topology
from netreeve.observe.topologies.demands import read_demands


@pytest.fixture
def written(tmp_path):
    def write(text, name="links"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize("header", ["MBps", "MB/s", "rateMBps", "rate MBps", "rate (GB/s)"])
@pytest.mark.parametrize("end", ["", "\n"])
def test_demands_in_bytes_are_never_read_as_bits(written, header, end):
    topology = read_topology(written("a -- b capacity=1G"))
    with pytest.raises(InputError, match="Mbit/s"):
        read_demands(written(f"from,to,{header}\na,b,5{end}", "demands"), topology)
    assert read_demands(written(f"from,to,Mbps\na,b,5{end}", "demands"), topology).rate.tolist() == [5e6]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("from,to,speed (MB/s)\na,b,10\n", "unit in the header"),
        ("x,a,1G\na,b,10G\nb,c,10G\n", "no header row"),
        ("a--b capacity=1G\n", "line 1: expected `A -- B"),
        ("a - b capacity=1G\n", "line 1: expected `A -- B"),
    ],
)
def test_a_mistyped_link_list_is_explained(written, text, cause):
    with pytest.raises(InputError, match=cause):
        read_topology(written(text))


def test_an_empty_name_is_no_node(written):
    words = ["route", str(written("a -- b")), "--from", "a", "--to", ""]
    with pytest.raises(InputError, match="unknown node ''"):
        CliRunner().invoke(application(), words, catch_exceptions=False)


def test_shares_and_factors():
    assert list(map(growth, ("30%", "1.3", "1,3", "30x", "x30", "-20 %", "0.5X"))) == [1.3, 1.3, 1.3, 30, 30, 0.8, 0.5]
    assert [share("--target", text, most=100) for text in ("80%", "0.8", "120%")] == [0.8, 0.8, 1.2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("twin load --grow 30", "ambiguous; write 30% to add, or 30x"),
        ("twin sweep --grow 0.3", "ambiguous; write 30% to add, or 0.3x"),
        ("balance --grow -120%", "cannot be read"),
        ("balance --target 80", "ambiguous; write it in percent, as 80%"),
        ("route --from a --to b --max-loss 0.5", "as 0.5% or 50%"),
        ("route --from a --to b --max-loss 150%", "more than 100%"),
    ],
)
def test_an_ambiguous_share_is_refused(written, words, message):
    words = [*words.split(), str(written("a -- b capacity=1G"))]
    words += ["--demands", str(written("a -> b 1M", "demands"))] * (words[0] != "route")
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(application(), words, catch_exceptions=False)


@pytest.mark.parametrize(("text", "cause"), [("", "is empty"), ("\n \n", "is empty"), ("from,to,rate\n", "no demand")])
def test_a_file_without_demands_is_no_idle_network(written, text, cause):
    with pytest.raises(InputError, match=cause):
        read_demands(written(text, "demands"), read_topology(written("a -- b")))


def test_a_no_break_space_in_a_name_is_a_space(written):
    assert read_topology(written('a -- "new\xa0york"')).node("New York") == 1
