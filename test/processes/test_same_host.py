import re
import subprocess

from cluster import Cluster, stop_all
from conftest import ENDLESS, wait_for


def tcp_bytes_received(address):
    listing = subprocess.check_output(["ss", "-tinH", "src", address], text=True)
    return sum(map(int, re.findall(r"bytes_received:(\d+)", listing)))


def test_exchanges_within_a_host_leave_tcp_also_after_a_restart(lab):
    cluster = Cluster(lab, ENDLESS)
    tasks = cluster.start_all()

    def check_traffic():
        for rank in (0, 1):
            cluster.wait_for_steps(rank)
        before = [tcp_bytes_received(each) for each in cluster.addresses[:2]]
        cluster.wait_for_steps(0, 5000)
        local, remote = map(tcp_bytes_received, cluster.addresses[:2])
        assert local - before[0] < (remote - before[1]) / 10

    check_traffic()
    tasks[0].popen.kill()
    tasks[0].popen.wait()
    tasks[0] = cluster.start("ps-0")
    wait_for(lambda: "holding" in tasks[0].output)
    check_traffic()
    stop_all(tasks)
