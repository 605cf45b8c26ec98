"""A profile that names no lease gets one that outlasts a failover."""

import json

import pytest

from chaos.topologies import Cluster, Sentinel, Standalone
from fleet import Fleet


def plain(): ...


def leases(url, prefix=""):
    with Fleet(url, f"{prefix}fleet", timeout=20) as app:
        for profile in (app.profile("default", budget=1), app.profile("given", budget=1, lease=30)):
            profile.task(plain).submit()
        return [each.lease for each in app.metrics().values()]


@pytest.mark.parametrize(
    ("kind", "options", "lease"),
    [
        (Standalone, {}, 30),
        (Sentinel, {"replicas": 0, "down_after": 2}, 30),
        (Sentinel, {"replicas": 0, "down_after": 30}, 60),
        (Cluster, {"replicas": 0, "node_timeout": 25}, 90),
    ],
)
def test_it_follows_the_timeout(project, tmp_path, kind, options, lease):
    with kind(tmp_path, **options) as topology:
        assert leases(topology.url) == [lease, 30]
        findings = json.loads(project.run("fleet", "doctor", "--json", url=topology.url).stdout)
        assert [each["subject"] for each in findings if each["check"] == "lease"] == ["profile given"] * (lease > 30)
        assert [each["level"] for each in findings if each["check"] == "job"] == ["ok"] * len(
            {topology.primary_of(f"{{{name}}}") for name in "abc"}
        )
        assert not [key for node in topology.nodes for key in node.client.keys("*doctor*")]
        if kind is Cluster:
            for node in topology.nodes:
                node.call("ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all", "-config")
            assert leases(topology.url.replace("//", "//app:pw@"), "hosted-") == [60, 30]
