"""`stepwell.study` and `stepwell study`."""

import gc
import os
import traceback
from pathlib import Path
from typing import Any

from stepwell.commands.compare import compare
from stepwell.commands.studies.checks import check_arm, check_arms
from stepwell.commands.studies.folder import StudyFolder
from stepwell.commands.studies.plan import ArmPlan, Plan, read_plan
from stepwell.commands.studies.runs import run_arm
from stepwell.core import InputError, RunInterrupted, StepwellError, describe, log
from stepwell.core.terminal import forgiving_output, show_messages
from stepwell.engine.ranks.launch import launched_rank
from stepwell.reports.study_results import save
from stepwell.runs.migrations import Rules


@forgiving_output()
def study(file: str | os.PathLike[str], out: str | os.PathLike[str]) -> dict[str, Any]:
    """Runs every arm of a TOML file with every seed, and returns what `compare` makes of them.

    Calling it again does only what is missing. Processes that are given the same `out` share the work.
    """
    show_messages()
    if launched_rank() is not None:
        raise InputError("A study doesn't run under a launcher. Start one process for each device, with one --out.")
    plan, folder = read_plan(Path(file).expanduser()), StudyFolder(Path(out))
    for arm in plan.arms.values():
        folder.check_unchanged(arm)
    failures: dict[tuple[str, int], str] = {}
    if _unfinished(plan, folder):
        failures = _work(plan, folder)
    else:
        _check_finished(plan, folder)
    folder.gather(plan)
    if failures:
        causes = "".join(f"\n{arm}, seed {seed}: {error}" for (arm, seed), error in failures.items())
        raise StepwellError(f"These runs failed. The same command tries them again.{causes}")
    if left := _unfinished(plan, folder):
        log.info("Other processes have the last %d runs in hand. This compares the finished ones.", len(left))
    return compare([folder.path])


def _unfinished(plan: Plan, folder: StudyFolder) -> list[tuple[ArmPlan, int]]:
    """Seed by seed, so that a study that is stopped early is balanced."""
    runs = ((arm, seed) for seed in plan.seeds for arm in plan.arms.values())
    return [(arm, seed) for arm, seed in runs if not folder.result(arm.name, seed).exists()]


def _check_finished(plan: Plan, folder: StudyFolder) -> None:
    for arm in plan.arms.values():
        try:
            data = [check_arm(arm, rules).data for rules in (Rules.CURRENT, Rules.EXACT_SPLITS)]
        except InputError:  # The results outlive their files.
            continue
        folder.check_unchanged(arm, data)


def _work(plan: Plan, folder: StudyFolder) -> dict[tuple[str, int], str]:
    """Takes the first run that is free and ready, until there is none. A failure holds up only what follows it."""
    checked = check_arms(plan)
    for name, arm in plan.arms.items():
        folder.check_unchanged(arm, [checked[name].data])
    folder.make()
    folder.gather(plan)
    failures: dict[tuple[str, int], str] = {}
    while True:
        for arm, seed in (left := _unfinished(plan, folder)):
            if (arm.name, seed) in failures or (arm.after and not folder.result(arm.after, seed).exists()):
                continue
            with folder.claim(arm.name, seed) as claimed:
                if not claimed:
                    continue
                log.info("Arm %s, seed %d. Runs left, with this one: %d.", arm.name, seed, len(left))
                try:
                    now = check_arm(arm)  # Its files may have changed in the hours since the first check.
                    folder.begin(arm, now.data)
                    save(run_arm(arm, seed, folder, now.asked), folder.result(arm.name, seed))
                except RunInterrupted as stop:
                    message = f"Stopped in arm {arm.name}, seed {seed}. The same command goes on from there."
                    raise RunInterrupted(message, stop.signal_number) from None
                except Exception as error:  # Or one run out of memory would end every process that came to it.
                    foreseen = isinstance(error, StepwellError)
                    failures[arm.name, seed] = str(error) if foreseen else describe(error)
                    cause = str(error) if foreseen else traceback.format_exc()
                    log.warning("Arm %s failed with seed %d: %s", arm.name, seed, cause)
            folder.gather(plan)
            gc.collect()  # The next run needs this one's memory.
            break
        else:
            return failures
