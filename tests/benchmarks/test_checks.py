"""The benchmark must not count a failure as a success."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest

from tests.benchmarks.accounts import BACK, FORTH, audited
from tests.benchmarks.targets import ads_target, load_by
from tests.benchmarks.workloads import KEYS, MIXES, Workload
from tests.benchmarks.wrk import measure


@pytest.mark.skipif(not shutil.which("wrk"), reason="wrk is not installed. On Debian: apt-get install wrk")
def test_an_error_inside_a_200_or_a_short_reply_voids_a_run(tmp_path):
    with ads_target(tmp_path) as target:
        load = target.load(Workload("range", 1000))
        assert measure(load, tmp_path, 1, 2)["rate"] > 0
        partly_absent = load_by(target.client, [target.body("get", [KEYS[0], "absent"])], "version=")
        for faulty in (partly_absent, replace(load, least_bytes=2 * load.least_bytes)):
            with pytest.raises(SystemExit, match="failed"):
                measure(faulty, tmp_path, 1, 2)


def test_a_mix_has_its_share_of_reads_and_zipfian_keys():
    requests = MIXES[1].requests()
    assert sum(operation == "get" for operation, _ in requests) / len(requests) == pytest.approx(0.95, abs=0.005)
    (_, first), (_, second) = Counter(keys[0] for _, keys in requests).most_common(2)
    assert first / second == pytest.approx(2, abs=0.2)


def test_lost_money_or_a_miscount_voids_a_run_of_transfers():
    def audit(after, count, unanswered=0):
        return audited(iter([(0, 0), after]).__next__, lambda: {"count": count}, unanswered)

    net = 3 * FORTH - 2 * BACK
    assert audit((-net, net), 5) and audit((-net, net), 4, unanswered=1)
    for after, count in (((-net, net + 1), 5), ((-net, net), 4), ((-net, net), 6)):
        with pytest.raises(SystemExit, match="void"):
            audit(after, count)
