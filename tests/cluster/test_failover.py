import time

from support.cluster import VICTIMS, Cluster, Router, check_record, survive
from support.daemon import netreeve
from support.machine import wait_for


def test_the_loss_of_any_kind_of_host_in_mid_attack_loses_and_doubles_nothing(tmp_path, stack):
    cluster = Cluster(tmp_path, stack)
    router = stack.enter_context(Router(cluster))
    time.sleep(32)  # until normal traffic is on record and saved: without it, no rule would be applied unasked
    router.flood(VICTIMS[0])
    wait_for(cluster.filters, 45)
    time.sleep(3)
    for kind, fault in (
        ("detector", "kill"), ("controller", "cut"), ("collector", "kill"), ("nats", "cut"), ("controller", "kill"),
    ):  # fmt: skip
        survive(cluster, router, kind, fault)
    check_record(cluster, router, takeovers=2)
    assert cluster.ask("traffic?seconds=600")["top"]

    # An operator's withdrawal holds through an orderly handover, and the other rules stay.
    [active], rule = cluster.acting(), cluster.ask("incidents")[-1]["rules"][0]["id"]
    standby = cluster.members["controller1" if active == "controller2" else "controller2"]
    wait_for(lambda: "the active one is at" in standby.command("withdraw", "--all", status=1))  # by its next heartbeat
    cluster.members[active].command("withdraw", rule)
    cluster.stop(active)
    assert (
        "cluster's journal" in netreeve("withdraw", "--all", "--state", cluster.members[active].state, status=1).stderr
    )

    def states():
        return {change["id"]: change["entry"]["state"] for change in cluster.ask("status")["changes"]}

    wait_for(lambda: [name for name, state in states().items() if state != "active"] == [rule], 45, 0.5)
    assert states()[rule] == "pending"

    # A controller that is cut off does not claim to have carried an order out.
    cluster.cut(cluster.acting()[0])
    assert "lost touch" in standby.command("withdraw", "--all", status=1)
