"""Runs a workload's clients in interleaved rounds."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from statistics import median

from .kafka import Kafka
from .system import Failed, say
from .trial import Entrant, Figures, Trials, prepare, start_mover, warm_up_moves
from .workloads import PEERS, Workload

WARM_UP_RUNS = 2
WARM_UP_RUNS_WITH_MOVES = 8
FAR_BEHIND = 1.5
"""A peer this far behind the best, on both measures, is unlikely to be the best. `--thorough` makes sure."""
NAMED_IN_TARGETS = {name: ("java", "franz-go", "librdkafka") for name in ("plain", "lz4", "wide")}


@dataclass(frozen=True)
class Plan:
    clients: list[str]
    variants: dict[str, tuple[str, ...]]
    """pinlane's settings, by the name under which they are reported."""
    runs: int
    thorough: bool
    limit: float


@dataclass
class Row:
    client: str
    runs: list[Figures] = field(default_factory=list)
    failure: str | None = None

    def values(self, key: str) -> list[float]:
        return [run[key] for run in self.runs]

    def median(self, key: str) -> float:
        return median(self.values(key))


Table = dict[str, Row]


def row_name(variant: str, case: str) -> str:
    return f"{variant}: {case}" if case else variant


def entrants(workload: Workload, plan: Plan) -> list[Entrant]:
    ours = [
        Entrant(
            row_name(variant, case.label),
            "pinlane",
            case.topic or workload.topic,
            (*settings, *case.settings),
            case.backlog,
            case.once,
        )
        for variant, settings in plan.variants.items()
        for case in workload.cases
    ]
    return ours + [Entrant(client, client, workload.topic) for client in workload.others if client in plan.clients]


def fill(kafka: Kafka, starters: list[Entrant]) -> None:
    for entrant in starters:
        for topic in filter(None, (entrant.topic, entrant.backlog)):
            prepare(kafka, topic)


def far_behind(workload: Workload, table: Table) -> set[str]:
    """The peers whose medians no target can depend on."""
    costs = {"drain": ("wall_s", "cpu_ns"), "live": ("p50_us", "p99_us")}.get(workload.how)
    peers = {name: row for name, row in table.items() if name in PEERS and row.runs}
    if not costs or not peers:
        return set()
    best = {key: min(row.median(key) for row in peers.values()) for key in costs}
    behind = {name for name, row in peers.items() if all(row.median(key) > FAR_BEHIND * best[key] for key in costs)}
    return behind - set(NAMED_IN_TARGETS.get(workload.name, ()))


def warm_up(trials: Trials, starters: list[Entrant]) -> None:
    if trials.workload.name in trials.kafka.warm:
        return
    if trials.mover:
        warm_up_moves(trials.mover)
    # Peers take paths through the broker that pinlane does not, such as one large fetch session.
    peer = [entrant for entrant in starters if entrant.name == "librdkafka" and trials.workload.how == "drain"]
    runs = WARM_UP_RUNS_WITH_MOVES if trials.mover else WARM_UP_RUNS
    for entrant in [entrant for entrant in starters if not entrant.once][:1] * runs + peer:
        with suppress(Failed):  # The measured run reports it.
            trials.run(entrant)
    trials.kafka.warm.append(trials.workload.name)


def measure(kafka: Kafka, workload: Workload, plan: Plan) -> Table:
    starters = entrants(workload, plan)
    table = {entrant.name: Row(entrant.client) for entrant in starters}
    fill(kafka, starters)
    with ExitStack() as stack:
        mover = stack.enter_context(start_mover(kafka, workload.topic)) if workload.how == "moves" else None
        trials = Trials(kafka, workload, plan.limit, mover)
        warm_up(trials, starters)
        for number in range(1, plan.runs + 1):
            say(f"{workload.name}: round {number} of {plan.runs}")
            for entrant in starters:
                row = table[entrant.name]
                try:
                    row.runs.append(trials.run(entrant))
                except Failed as failure:
                    # A peer keeps its good runs, so that its failure cannot make a slower one the best.
                    row.runs, row.failure = row.runs if entrant.name in PEERS else [], str(failure)
                    say(f"{workload.name}: {entrant.name} failed: {failure}")
            out = set() if plan.thorough else far_behind(workload, table)
            out |= {each.name for each in starters if each.once or table[each.name].failure}
            starters = [each for each in reversed(starters) if each.name not in out]
    return table
