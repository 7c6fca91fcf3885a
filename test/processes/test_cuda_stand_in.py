"""The CUDA tests under the stand-in, and planted faults to show that it would notice."""

import pytest
from stand_in import FOLDER, environment


@pytest.mark.parametrize(
    ("build", "schedule", "tests"),
    [
        ("plain", "lazy", "[cuda]"),
        pytest.param("plain", 1, "[cuda]", marks=pytest.mark.slow),
        pytest.param("checked", 3, "[cuda]", marks=pytest.mark.slow),
        ("plain", "eager", "[no_waits]"),
    ],
)
def test_the_cuda_back_end(lab, build, schedule, tests):
    output = lab.start("easgd-tests", tests, env=environment(build, schedule=schedule)).finish()
    assert "All tests passed" in output and "skipped" not in output.lower()


def planted(lab, build, fault, schedule="lazy"):
    program = FOLDER / f"planted-faults-{build}"
    return lab.start(program, fault, env=environment(schedule=schedule))


@pytest.mark.parametrize("build", ["plain", "checked"])
def test_a_sound_program_raises_no_alarm(lab, build):
    for schedule in ["lazy", "eager", *range(10)]:
        assert planted(lab, build, "none", schedule).finish() == "right result\n"


@pytest.mark.parametrize(
    ("build", "fault", "code", "verdict"),
    [
        ("plain", "missing_event_wait", 0, "wrong result"),
        ("plain", "read_before_sync", 0, "wrong result"),
        ("plain", "missing_barrier", 0, "wrong result"),
        ("checked", "missing_barrier", 70, "a race"),
        ("checked", "plain_scatter", 70, "a race"),
        ("plain", "overrun", 70, "an overrun"),
        ("checked", "overrun", 70, "outside its device's allocations"),
        ("checked", "host_pointer", 70, "outside its device's allocations"),
        ("checked", "misaligned_pack", 70, "misaligned"),
        ("plain", "host_read", 70, "the host touched device memory"),
        ("plain", "exit_before_shuffle", 70, "did not reach a shuffle"),
        ("plain", "allocation_in_capture", 70, "during a capture"),
    ],
)
def test_a_planted_fault_is_caught(lab, build, fault, code, verdict):
    assert verdict in planted(lab, build, fault).finish(code)
