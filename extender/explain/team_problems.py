"""What is amiss with the teams' settings on this cluster. `teams`, `check` and `simulate` all tell of it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from extender.engine.work import Work
from extender.ledger.ledger import Ledger
from extender.ledger.teams import Teams
from extender.model import names
from extender.model.request import WHOLE_CARD_CORES
from extender.model.shares import ALL_MODELS, CARD, in_cards, matches
from extender.model.team import Team
from extender.model.words import listed


class Problem(NamedTuple):
    code: Literal["TeamModelUnknown", "GuaranteesExceedCluster", "GuaranteeIgnored", "NamespaceInTwoTeams"]
    text: str
    # Whom it is about, unless that is everyone.
    team: str | None = None
    namespace: str | None = None


def team_problems(ledger: Ledger) -> Work[list[Problem]]:
    teams, cards, memory = ledger.usage.teams, Counter[str](), 0
    if not (teams.configured or teams.stated):
        return []
    for node in ledger.nodes.copy():
        yield None
        for card in () if node.is_left_out else node.cards:
            cards[card.model] += CARD if card.is_physical else CARD * card.cores // WHOLE_CARD_CORES
            memory += card.memory
    return [*_unknown_models(teams, cards), *_excesses(teams, cards, memory), *_of_namespaces(teams)]


def _unknown_models(teams: Teams, cards: Mapping[str, int]) -> Iterator[Problem]:
    present = f"the models are {listed(sorted(cards))}" if cards else "the cluster has none"
    for team in teams.configured.values():
        for key in dict.fromkeys(each.key for each in (*team.guarantees, *team.caps)):
            if not any(matches(key, model) for model in cards):
                text = f"teams.{team.name}.cards.{key} matches no card; {present}"
                yield Problem("TeamModelUnknown", text, team.name)


def _excesses(teams: Teams, cards: Mapping[str, int], memory: int) -> Iterator[Problem]:
    guaranteed = teams.guaranteed()
    limits = [each for team in guaranteed for each in team.guarantees]
    keys = dict.fromkeys([*(each.key for each in limits if each.key != names.GUARANTEE), ALL_MODELS])
    models = {key: frozenset(model for model in cards if matches(key, model)) for key in keys}
    for within, key in {each: key for key, each in reversed(models.items()) if each}.items():
        promised = sum(_promised(team, models, within) for team in guaranteed)
        if promised > (present := sum(cards[model] for model in within)):
            sums = f"{in_cards(promised):g} cards, and the cluster has {in_cards(present):g}"
            yield Problem("GuaranteesExceedCluster", f"the guarantees of {key} add up to {sums}")
    if (promised := sum(each.amount for each in limits if each.key == names.GUARANTEE)) > memory:
        text = f"the quotas' guarantees add up to {promised} MiB, and the cluster has {memory}"
        yield Problem("GuaranteesExceedCluster", text)


def _promised(team: Team, models: Mapping[str, frozenset[str]], within: frozenset[str]) -> int:
    """Of those models. A card that meets one guarantee also meets any wider one."""
    own = [(models[each.key], each.amount) for each in team.guarantees if models.get(each.key)]
    own = sorted((each for each in own if each[0] <= within), key=lambda each: len(each[0]))
    total, counted = 0, set[str]()
    for covered, amount in own:
        total += amount * counted.isdisjoint(covered)
        counted |= covered
    return max([total, *(amount for _, amount in own)])


def _of_namespaces(teams: Teams) -> Iterator[Problem]:
    for namespace in teams.stated:
        for quota, cause in teams.ignored_guarantees(namespace).items():
            text = f"{names.GUARANTEE} is ignored on quota {quota} of namespace {namespace}: {cause}"
            yield Problem("GuaranteeIgnored", text, namespace=namespace)
    for namespace, claims in teams.claims.items():
        if len(claims) > 1:
            text = f"namespace {namespace} matches the teams {listed(claims)}, and counts for {claims[0]}"
            yield Problem("NamespaceInTwoTeams", text, namespace=namespace)
