"""The manual names every flag and key, its links lead somewhere, and its walk-throughs work."""

import csv
import json
import os
import re
import subprocess

import pytest
from conftest import BIN, FRAMEWORKS, ROOT, needs_frameworks, slow

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
# A call that reads a key of the config.
READ = re.compile(
    r"(?:\.(?:has|has_section|section|sections|choice|flag|integer|integers|number|numbers|path"
    r'|paths|text|texts)\(|\((?:options|data), |(?:each_key|slide)\()"([a-z][a-z0-9_]*)"'
)
# Two hosts, each with a network of its own. $1 and $2 are what they run.
TWO_MACHINES = """
unshare --net sleep infinity & second=$!
trap 'kill $second' EXIT
while [[ $(readlink /proc/$second/ns/net) == $(readlink /proc/$$/ns/net) ]]; do sleep 0.05; done
ip link add eth0 type veth peer eth0 netns $second
up='ip link set lo up; ip link set eth0 up; ip address add 192.168.1.$0/24 dev eth0'
sh -ec "$up" 10
nsenter --target $second --net sh -ec "$up" 11
nsenter --target $second --net bash -ec "$2" & guest=$!
bash -ec "$1"
wait $guest
"""


def words_in_code():
    text = "\n".join(page.read_text() for page in PAGES)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", BLOCK.sub("", text)))))


def test_every_flag_is_documented():
    def usage(*command):
        return subprocess.check_output([BIN / command[0], *command[1:], "--help"], text=True)

    commands = re.findall(r"^  (\w+(?: \w+)?)  ", usage("easgd"), re.M)
    texts = [usage("easgd", *each.split()) for each in commands]
    texts += [usage("easgd-ps"), usage("easgd-worker")]
    flags = set(re.findall(r"^  (--[\w-]+)", "\n".join(texts), re.M))
    assert {"--keep", "--mib"} <= flags
    assert (flags | set(" ".join(commands).split())) - words_in_code() == set()


def test_every_config_key_is_documented():
    folders = "data models easgd/config easgd/optimizers easgd/storage easgd/sync worker"
    sources = [file for folder in folders.split() for file in (ROOT / folder).rglob("*.cpp")]
    keys = {key for file in sources for key in READ.findall(file.read_text())}
    assert {"communication_period", "beta1", "kernel_size", "on_error"} <= keys
    assert keys - {word.strip("-") for word in words_in_code()} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, target


def follow(name, folder):
    """Saves each block that starts with a file's name, and runs each of `sh`. Gives the output."""
    for each in ("configs", "examples"):
        (folder / each).symlink_to(ROOT / each)
    (folder / "build").symlink_to(BIN.parent)
    env = os.environ | {"PATH": f"{BIN}:{folder}:/usr/bin:/usr/sbin:{os.environ['PATH']}"}
    env["OMP_NUM_THREADS"] = "1"  # Each "machine" would take every core.
    (folder / "python").symlink_to(FRAMEWORKS)
    output, first = "", None
    for kind, text in BLOCK.findall((ROOT / "docs" / name).read_text()):
        if file := re.match(r"(?:#|//) (\S+\.\w+)\n", text):
            (folder / file[1]).parent.mkdir(exist_ok=True)
            (folder / file[1]).write_text(text)
        elif text.startswith("# On the first machine"):
            first = text
        elif kind == "sh":
            command = ["bash", "-ec", text]
            if text.startswith("# On the second machine"):
                command = ["unshare", "-rn", "bash", "-ec", TWO_MACHINES, "bash", first, text]
            done = subprocess.run(
                command, cwd=folder, env=env, capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, (text, done.stdout, done.stderr)
            output += done.stdout + done.stderr
    print(output)
    return output


@slow
@needs_frameworks
def test_the_walk_through_of_pytorch(tmp_path):
    output = follow("walk-through-pytorch.md", tmp_path)
    scores = re.findall(r"accuracy is ([\d.]+)%", output)
    assert len(scores) == 2 and scores[0] == scores[1] and float(scores[0]) > 87
    summary = json.loads((tmp_path / "runs/two-machines/summary.json").read_text())
    assert [each["steps"] > 0 for each in summary["workers"]] == [True, True]


@slow
def test_the_walk_through_of_clicks(tmp_path):
    follow("walk-through-clicks.md", tmp_path)
    assert json.loads((tmp_path / "runs/clicks/summary.json").read_text())["eval"]["auc"] > 0.58
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 20_001
    assert "claimName: my-data" in (tmp_path / "job.yaml").read_text()


@slow
def test_the_walk_through_of_tuning(tmp_path):
    follow("walk-through-tuning.md", tmp_path)
    assert (tmp_path / "runs/periods/report.html").exists()
    rows = list(csv.DictReader((tmp_path / "runs/race/results.csv").read_text().splitlines()))
    assert {row["optimizer.name"] for row in rows} == {"adam", "signum"}
    assert all(float(row["accuracy"]) > 0.7 for row in rows)
