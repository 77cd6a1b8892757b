import asyncio
import json
import re
import subprocess
import sys

import pytest
from support.daemon import netreeve

from netreeve.app.check import check
from netreeve.app.fastnetmon import convert
from netreeve.app.settings import parse
from netreeve.app.starter import starter
from netreeve.model.errors import InputError

PROTECT = '[[protect]]\nprefix = "198.51.100.0/24"\n'
BGP = '[bgp]\nlocal_as = 1\nrouter_id = "192.0.2.1"\n[[bgp.peer]]\naddress = "192.0.2.2"\nlocal_address = "192.0.2.1"\npeer_as = 1\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROTECT + '\n[[protect]]\nprefix = "10.0.0.1/8"', "line 5: protect[2]: '10.0.0.1/8' has host bits set"),
        (PROTECT + 'floor_pps = "many"', "line 3: protect[1].floor_pps: Expected `float`, got `str`"),
        (PROTECT + PROTECT, "line 4: protect[2]: 198.51.100.0/24 is listed twice"),
        ('[[protect]]\nprefix = "0.0.0.0/0"', "too wide to protect"),
        ('[modes]\ndos = "auto"', "line 2: modes.dos: no such engine"),
        ('\n[modes]\nddos = "automatic"', "line 3: modes: 'automatic' is not one of approve, auto, observe"),
        (PROTECT + 'limit_action = "ban"', "line 3: protect[1].limit_action: 'ban' is not one of alert, mitigate"),
        (BGP + "\nport = 0", "line 9: bgp.peer[1].port"),
        (BGP.replace("192.0.2.2", "192.0.2.2; x"), "line 5: bgp.peer[1]"),
        ("[nftable]\nenabled = true", "line 1: nftable: unknown key"),
        ('[nftables]\ntable = "filter"', "line 2: nftables.table"),
        ('[api]\nlisten = "0.0.0.0:9740"', "tokens would cross the network in clear"),
    ],
)
def test_a_mistake_is_named_with_its_key_and_line(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(text, tmp_path)


def test_a_bad_secret_is_not_echoed(tmp_path):
    for text in (
        '[notify]\nurls = ["nosuch://s3cret"]',
        '[[api.user]]\nname = "a"\ntoken = "s3cret"',
        BGP + f'md5 = "{"s3cret" * 20}"',
    ):
        with pytest.raises(InputError) as raised:
            parse(text, tmp_path)
        assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (PROTECT, "no actuator is set up"),
        (PROTECT + BGP, None),
        (PROTECT + BGP + "families = [6]", "no actuator can make this filter"),
        (PROTECT + "blackhole = true\n" + BGP + 'supports = ["blackhole"]', "needs an [[uplink]]"),
        (
            PROTECT
            + "blackhole = true\n"
            + BGP
            + 'supports = ["blackhole"]\n[[uplink]]\nname = "a"\ncapacity_bps = 1e9',
            None,
        ),
        (PROTECT + '[[hook]]\nname = "a"\ncommand = ["true"]\nkinds = ["filter"]', "allow_lasting"),
    ],
)
def test_check_warns_of_a_prefix_with_no_remedy(tmp_path, text, warning):
    found = [line for line in asyncio.run(check(parse(text, tmp_path))) if "has no remedy" in line]
    assert [warning in line for line in found] == [True] * bool(warning)


def test_the_starter_is_valid_with_every_example_switched_on(tmp_path):
    settings = parse(re.sub(r"(?m)^# (?=\[|\w+ = )", "", starter(["198.51.100.0/24"])), tmp_path)
    assert (settings.nftables.enabled, len(settings.bgp.peer), settings.modes) == (True, 1, {"ddos": "observe"})


def test_init_and_check_as_commands(tmp_path):
    netreeve("init", "--protect", "198.51.100.0/24", "-o", tmp_path / "a.toml")
    assert "File exists" in netreeve("init", "-o", tmp_path / "a.toml", status=1).stderr
    assert json.loads(netreeve("check", "--config", tmp_path / "a.toml", "--json").stdout)["ok"]
    assert "not running" in netreeve("status", status=1).stderr
    netreeve("analyze", tmp_path / "a.toml", status=2)


def test_fastnetmons_settings_are_imported_to_alert_only(tmp_path):
    (tmp_path / "networks_list").write_text("198.51.100.0/24 # customers\r\n\r\n2001:db8::/32\r\n")
    (tmp_path / "spared").write_text("198.51.100.53/32\n")
    (tmp_path / "fastnetmon.conf").write_text("""networks_list_path = /nowhere/networks_list
white_list_path = spared
ban_for_pps = on
threshold_pps = 20000
ban_for_bandwidth = off
threshold_mbps = 1000
hostgroup = big:198.51.100.8/29
big_ban_for_bandwidth = on
big_threshold_mbps = 5000
netflow = on
netflow_port = 2055,2056
ban_time = 1900
notify_script_path = /usr/local/bin/notify.sh
graphite = on
""")
    text, notes = convert(tmp_path / "fastnetmon.conf")
    settings = parse(text, tmp_path)
    assert [(p.prefix, p.limit_pps, p.limit_bps, p.limit_action, p.blackhole) for p in settings.protect] == [
        ("198.51.100.0/24", 20000, None, "alert", False),
        ("2001:db8::/32", 20000, None, "alert", False),
        ("198.51.100.8/29", None, 5e9, "alert", False),
    ]
    assert (settings.flows.listen, settings.management) == (("0.0.0.0:2055", "0.0.0.0:2056"), ("198.51.100.53/32",))
    assert (settings.hook[0].style, settings.supervisor.allow_lasting) == ("fastnetmon", ())
    assert {"graphite", "ban_time"} <= {note.split()[0] for note in notes}


def test_the_example_needs_nothing_but_the_command():
    text = netreeve("example").stdout
    assert "dns-amplification" in text
    assert "against 203.0.113.53/32" in text
    assert "announce flow route" in netreeve("example", "--rules", "exabgp").stdout


def test_help_imports_nothing_heavy():
    code = "import sys; from netreeve.cli.main import application; application(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "numba", "polars", "fastapi", "scipy", "sklearn"}.isdisjoint(modules)


def test_a_hooks_program_is_found_beside_the_settings_or_on_the_path(tmp_path):
    hooks = (
        f'[[hook]]\nname = "h{n}"\ncommand = ["{program}", "./a"]\n'
        for n, program in enumerate(["./ban", "sh", "/bin/sh"])
    )
    found = [hook.command for hook in parse("".join(hooks), tmp_path).hook]
    assert found == [(f"{tmp_path}/ban", "./a"), ("sh", "./a"), ("/bin/sh", "./a")]
