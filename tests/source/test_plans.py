"""The record behind `make plans`, whose grid must keep up with the header."""

import re
import sys

from built import LIBRARY, ROOT
from support import run


def test_no_spoiled_field_is_an_internal_error_and_no_refusal_enqueues_work():
    record = run(sys.executable, "scripts/plans/record.py", MIXPREC_LIBRARY=LIBRARY, PYTHONPATH=ROOT / "python")
    spoiled = re.findall(r"^(\w+ tiny \d+ (?!args:)[^:]+): (.+)$", record, re.MULTILINE)
    assert len(spoiled) > 10_000
    for call, outcomes in spoiled:
        for outcome in outcomes.split():
            statuses = outcome.rpartition("=")[2]
            assert "7" not in statuses, f"{call} {outcome} gives MXP_INTERNAL"
            assert not re.search(r"[1-9]\+", statuses), f"{call} {outcome} is refused, but enqueues work"
