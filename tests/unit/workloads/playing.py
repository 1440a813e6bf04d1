"""The stand-in controllers at work in a story."""

import itertools

from dev.objects import name_of
from dev.workloads.stand_ins import pods_due
from tests.unit.workloads.builders import ours


async def run(story, *workloads, seconds=10):
    """Plays their controllers, in turns, with no second try for a pod that is evicted."""
    story.put(*(each for each in workloads if each["kind"] != "Job"))
    for _ in range(seconds * 2):
        due = [ours(pods_due(each, story.pods)) for each in workloads]
        for pod in filter(None, itertools.chain(*itertools.zip_longest(*due))):
            if name_of(pod) not in story.evicted:
                await story.add(pod, wait=0.11)
        await story.wait(0.5)


def placed(story, prefix):
    return sorted(node for name, node in story.placements.items() if name.startswith(prefix))
