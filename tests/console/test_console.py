"""A real browser against the running demo. NETREEVE_SCREENSHOTS names a folder for a picture of every page."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support.daemon import NETREEVE, Running, netreeve
from support.machine import require, wait_for

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PAGES = [
    "overview",
    "incidents",
    "incidents/i-1",
    "twin",
    "traffic",
    "clients",
    "paths",
    "devices",
    "learner",
    "journal",
]
MARKUP = "=1+1<img/src=x/onerror=alert(1)>"


@pytest.fixture
def page(stack):
    require("chromium")
    browser = stack.enter_context(sync_playwright()).chromium.launch(
        executable_path=shutil.which("chromium"), args=QUIET
    )
    stack.callback(browser.close)
    page, faults = browser.new_page(viewport={"width": 1280, "height": 860}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    yield page
    assert faults == []


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_an_operator_works_through_the_demo(page, stack):
    demo = stack.enter_context(
        subprocess.Popen([*NETREEVE, "demo", "--approve", "--pause", "0", "--json"], stdout=subprocess.PIPE)
    )
    stack.callback(demo.terminate)
    ready, told = json.loads(demo.stdout.readline()), []
    threading.Thread(target=lambda: told.extend(map(json.loads, iter(demo.stdout.readline, b""))), daemon=True).start()
    url, token = ready["console"].split("/sign-in#token=")
    sign_in(page, url, "wrong")
    expect(page.get_by_role("alert")).to_have_text("that token is not known")
    sign_in(page, url, token)

    for rule in ("r-1", "r-2"):
        page.get_by_role("button", name=f"Approve {rule}", exact=True).click()
        expect(page.locator("#toast")).to_contain_text(f"{rule} is")
    page.get_by_role("link", name="i-1").click()
    expect(page.get_by_role("row").filter(has_text="r-1")).to_contain_text("helped")
    wait_for(lambda: sum(line["act"] == "devices" for line in told) > 1, 200)
    assert [line["act"] for line in told[:9]] == ["flood"] * 3 + ["link"] * 2 + ["client"] * 2 + ["path"] * 2
    assert "Flows are arriving" in netreeve("doctor", "--state", ready["state"]).stdout
    assert "203.0.113.53" in netreeve("top", "--once", "--state", ready["state"]).stdout

    folder = os.environ.get("NETREEVE_SCREENSHOTS")
    for size, width in (("phone", 390), ("desk", 1280)):
        page.set_viewport_size({"width": width, "height": 860})
        page.emulate_media(color_scheme="dark" if size == "phone" else "light")
        for name in PAGES:
            page.goto(f"{url}/#/{name}")
            expect(page.locator("main table, main details, main .notice").first).to_be_visible()
            assert page.locator("main .notice.bad").count() == 0, name
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name
            if folder:
                page.wait_for_timeout(700)
                page.screenshot(path=Path(folder, f"{name.replace('/', '-')}-{size}.png"), full_page=True)

    page.get_by_role("link", name="Twin").click()
    page.get_by_role("button", name="Fail north-hosting").click()
    expect(page.locator("main")).to_contain_text("What if north-hosting failed")
    page.get_by_role("button", name="Preview a rebalance").click()
    expect(page.locator("main")).to_contain_text("No routing gets below")
    for label, value in (("From", "border"), ("To", "homes")):
        page.get_by_label(label, exact=True).fill(value)
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("border → north → homes")

    page.get_by_role("link", name="Traffic").click()
    page.get_by_role("textbox", name="Our prefix").fill("203.0.113.53")
    page.get_by_role("combobox", name="Top").select_option("port")
    page.get_by_role("button", name="Show").click()
    page.reload()
    expect(page.locator("tbody").last).to_contain_text("udp 53")
    expect(page.locator("tbody").last).not_to_contain_text("tcp")

    page.goto(f"{url}/#/incidents/i-1")
    page.get_by_role("button", name="Edit r-2", exact=True).click()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#toast")).to_contain_text("m-1 replaces r-2")
    page.get_by_role("button", name="Withdraw r-1", exact=True).click()
    expect(page.get_by_role("row").filter(has_text="r-1").first).to_contain_text("withdrawn by operator")


def test_markup_shows_as_text_and_an_export_runs_no_formula(page, stack, tmp_path):
    (tmp_path / "net").write_text(f'"{MARKUP}" -- b capacity=1G\n')
    log = tmp_path / MARKUP.replace("/", " ")
    log.write_text(MARKUP + "\n")
    settings = f'[routing]\ntopology = "{tmp_path}/net"\n[clients]\nlogs = ["{log}"]\nservers = ["198.51.100.1"]\n[[protect]]\nprefix = "198.51.100.0/24"'
    gateway = '\n[services]\nhttp = "127.0.0.1:0"\ncoap = "127.0.0.1:0"\nmqtt = { listen = "127.0.0.1:0" }'
    daemon = stack.enter_context(Running(tmp_path, settings + gateway))
    refusal = daemon.command("devices", "add", MARKUP, "--service", "solar", "--protocol", "http", status=1)
    assert "an id has" in refusal and not daemon.command("devices", "list")["devices"]  # so it reaches no page
    sign_in(page, daemon.ready["api"], (daemon.state / "viewer.token").read_text().strip())
    for name, text in (("Twin", MARKUP), ("Clients", log.name)):
        page.get_by_role("link", name=name).click()
        expect(page.locator("main tbody").last).to_contain_text(text)
        assert page.locator("main img").count() == 0
    page.evaluate(
        """async (text) => document.body.append(...(await import("/console/ui.js")).table([text], { Name: (x) => x }, "", "names"))""",
        MARKUP,
    )
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV names").click()
    assert Path(download.value.path()).read_text().splitlines() == ['"Name"', f'"\'{MARKUP}"']


def test_the_html_report_stands_alone(page, tmp_path):
    netreeve("example", tmp_path / "flows.pcap")
    netreeve("analyze", tmp_path / "flows.pcap", "--protect", "203.0.113.0/24", "--html", tmp_path / "report.html")
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("body")).to_contain_text("discard udp from port 53 to 203.0.113.53/32")
    assert (page.locator("polyline").count(), len(fetched)) == (3, 1)
    if folder := os.environ.get("NETREEVE_SCREENSHOTS"):
        page.screenshot(path=Path(folder, "report.png"), full_page=True)
