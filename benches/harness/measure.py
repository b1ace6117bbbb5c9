"""Runs a workload's clients in interleaved rounds."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from .clients import peer_program, peer_settings
from .kafka import Kafka
from .system import Failed, say
from .trial import Entrant, Figures, Trials, keep_busy, prepare, start_mover, warm_up_moves
from .workloads import PEERS, Workload

WARM_UP_RUNS = 2
WARM_UP_RUNS_WITH_MOVES = 8
FAR_BEHIND = 1.5
"""A peer this far behind the best, on both measures, is unlikely to be the best. `--thorough` makes sure."""
LONG_RUN_SECONDS = 8
NAMED_IN_TARGETS = {name: ("java", "franz-go", "librdkafka") for name in ("plain", "lz4", "wide")}


@dataclass(frozen=True)
class Variant:
    """A build of pinlane's client, and its settings."""

    program: Path
    settings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    clients: list[str]
    variants: dict[str, Variant]
    """The ways in which pinlane runs, by the name under which each is reported."""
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
            name=row_name(name, case.label),
            client="pinlane",
            topic=case.topic or workload.topic,
            program=(str(variant.program),),
            settings=(*variant.settings, *case.settings),
            backlog=case.backlog,
            once=case.once,
        )
        for name, variant in plan.variants.items()
        for case in workload.cases
    ]
    others = [
        Entrant(client, client, workload.topic, tuple(peer_program(client)), tuple(peer_settings(client, workload)))
        for client in workload.others
        if client in plan.clients
    ]
    return ours + others


def fill(kafka: Kafka, starters: list[Entrant]) -> None:
    for entrant in starters:
        for topic in filter(None, (entrant.topic, entrant.backlog)):
            prepare(kafka, topic)


def far_behind(workload: Workload, table: Table) -> set[str]:
    """Returns the peers whose medians no target can depend on."""
    costs = {"drain": ("wall_s", "cpu_ns"), "live": ("p50_us", "p99_us")}.get(workload.how)
    peers = {name: row for name, row in table.items() if name in PEERS and row.runs}
    if not costs or not peers:
        return set()
    best = {key: min(row.median(key) for row in peers.values()) for key in costs}
    behind = {name for name, row in peers.items() if all(row.median(key) > FAR_BEHIND * best[key] for key in costs)}
    return behind - set(NAMED_IN_TARGETS.get(workload.name, ()))


def limited_by_link(workload: Workload, table: Table) -> set[str]:
    """Returns the peers that spent nearly all of a long run waiting for the link, and so would take as long again."""
    if not workload.listener.round_trip_ms:
        return set()
    peers = {name: row for name, row in table.items() if name in PEERS and row.runs}
    return {name for name, row in peers.items() if row.median("wall_s") > LONG_RUN_SECONDS}


def warm_up(trials: Trials, starters: list[Entrant]) -> None:
    if trials.workload.name in trials.kafka.warm:
        return
    if trials.mover:
        warm_up_moves(trials.mover)
    # The broker runs the same code without the link, in far less time.
    direct = replace(trials.workload, listener=trials.workload.listener.without_link())
    direct_trials = Trials(trials.kafka, direct, trials.limit, trials.mover)
    # Peers take paths through the broker that pinlane does not, such as one large fetch session.
    peer = [entrant for entrant in starters if entrant.name == "librdkafka" and trials.workload.how == "drain"]
    runs = WARM_UP_RUNS_WITH_MOVES if trials.mover else WARM_UP_RUNS
    for entrant in [entrant for entrant in starters if not entrant.once][:1] * runs + peer:
        with suppress(Failed):  # The measured run reports the failure.
            direct_trials.run(entrant)
    trials.kafka.warm.append(trials.workload.name)


def measure(kafka: Kafka, workload: Workload, plan: Plan) -> Table:
    starters = entrants(workload, plan)
    table = {entrant.name: Row(entrant.client) for entrant in starters}
    fill(kafka, starters)
    with ExitStack() as stack:
        mover = stack.enter_context(start_mover(kafka, workload.topic)) if workload.how == "moves" else None
        if workload.busy_core is not None:
            stack.enter_context(keep_busy(workload.busy_core))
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
                    if entrant.name not in PEERS:
                        row.runs.clear()
                    row.failure = str(failure)
                    say(f"{workload.name}: {entrant.name} failed: {failure}")
            finished = set() if plan.thorough else far_behind(workload, table) | limited_by_link(workload, table)
            finished |= {each.name for each in starters if each.once or table[each.name].failure}
            starters = [each for each in reversed(starters) if each.name not in finished]
    return table
