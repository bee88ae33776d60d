"""The reward that an episode's environment gave."""

from collections.abc import Sequence

from stepwell.core import Group, Reward, Rollout, Verdict


class EnvironmentReward(Reward):
    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        return [list(map(_verdict, group.rollouts)) for group in groups]


def _verdict(rollout: Rollout) -> Verdict:
    if not rollout.transcript or rollout.transcript.reward is None:
        return Verdict.unscorable("the environment gave no reward")
    return Verdict(score=rollout.transcript.reward, reason="the environment's reward", well_formed=True)
