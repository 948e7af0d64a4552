"""Which requests and probes the padding test tries: those that must be, and then others while its budget lasts."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import islice

from graphgear.compiler.padding.analysis import Analysis
from graphgear.compiler.padding.axes import Axes
from graphgear.compiler.padding.gaps import Gaps
from graphgear.compiler.padding.trials import Trials
from graphgear.compiler.padding.variety import inputs_read
from graphgear.core.graph import Constant, Graph
from graphgear.core.program import Program
from graphgear.probing.probes import LOUD_STYLES, OFFSET_STYLES, SKEWED_STYLES, USUAL_STYLES, Style

_BUDGET_BYTES = 4 * 10**9
"""Work is counted in the bytes that the nodes of a run touch. A clock would make the plan depend on the machine."""
_MAX_FURTHER_PROBES = 256
_MAX_STAND_INS = 10
_FEW_PROBES = 2


class Campaign:
    def __init__(self, main: Graph, axes: Axes, gaps: Gaps, analysis: Analysis | None, trials: Trials) -> None:
        self._axes, self._gaps, self._analysis, self._trials = axes, gaps, analysis, trials
        self._by_shape_alone = {output for output, inputs in inputs_read(main).items() if not inputs}
        self._outputs = [port.name for port in main.ports]
        self._unproved = [axis.name for axis in axes.free if analysis is None or not analysis.proves(axis.name)]
        self.styles = self._styles()

    def run(self, programs: Sequence[Program], step: Callable[[str, int, int], None]) -> None:
        """`programs` are the gears, cheapest first."""
        gaps, every = self._gaps, len(self.styles)
        # A proof is only checked, in case a rule is wrong.
        aims = [
            (gaps.most_telling(axis.name), every if axis.name in self._unproved else _FEW_PROBES)
            for axis in self._axes.free
        ]
        if self._unproved:
            aims += [(gaps.all_together(), every), *(([request], _FEW_PROBES) for request in gaps.across_a_branch())]
            aims += [(requests, 1) for name in self._unproved for requests in gaps.widest(name)]
        for done, (requests, probes) in enumerate(aims):
            step("testing the padding", done, len(aims) + 1)
            self._trials.run_some(requests[:_MAX_STAND_INS], self.styles, probes)
        if self._trials.probes.made_up and (blind := [name for name in self._unproved if self.blind_output(name)]):
            self.styles += LOUD_STYLES
            for name in blind:
                self._trials.run_some(gaps.most_telling(name)[:_MAX_STAND_INS], LOUD_STYLES, len(LOUD_STYLES))
        step("testing the padding", len(aims), len(aims) + 1)
        self._spend_the_budget(programs)

    def blind_output(self, name: str) -> str | None:
        """An output that never varied, if the padding of an axis could show nowhere else."""
        telling = self._trials.variety.varying | self._by_shape_alone
        ways_to_show: Collection[Sequence[str]] = [[o for o in self._outputs if o not in self._by_shape_alone]]
        if self._analysis is not None:
            ways_to_show = self._analysis.outputs_after(self._analysis.seeing(name)).values()
        return next((outputs[0] for outputs in ways_to_show if outputs and telling.isdisjoint(outputs)), None)

    def _styles(self) -> tuple[Style, ...]:
        if not self._trials.probes.made_up:
            return USUAL_STYLES[:1]
        seeing = [node for name in self._unproved for node in self._analysis.seeing(name)] if self._analysis else []
        # Large scores would overcome an attention mask of -1e4, as real ones do not. A softmax hides no padding anyway.
        attends = self._analysis is None or any(n.kind.endswith(("Softmax", "Attention")) for n in seeing)
        return (*USUAL_STYLES, *SKEWED_STYLES, *(() if attends else OFFSET_STYLES))

    def _spend_the_budget(self, programs: Sequence[Program]) -> None:
        """Every request gets one probe before any gets two. An axis that has not run yet is tried at any cost."""
        cost_at = cache(lambda place: max(_work(programs[place]), _BUDGET_BYTES // _MAX_FURTHER_PROBES))
        requests, left = list(islice(self._gaps.others(self._unproved), _MAX_FURTHER_PROBES)), _BUDGET_BYTES
        places = [self._gaps.gear_for(self._axes.shapes(request)) for request in requests]
        owed = [name for name in self._unproved if self._gaps.on(name)]
        for turn in range(len(self.styles)):
            for index, (request, place) in enumerate(zip(requests, places), turn):
                is_owed = not turn and not all(self._trials.sizes_tested[name] for name in owed)
                if place is not None and (is_owed or cost_at(place) <= left):
                    left -= cost_at(place)
                    self._trials.run(request, self.styles[index % len(self.styles)])


def _work(program: Program) -> int:
    """Of a table, only the rows that are looked up are touched."""
    nodes = [node for graph in program.graphs for node in graph.nodes]
    weights = [value for node in nodes if node.kind != "Gather" for value in node.inputs if isinstance(value, Constant)]
    results = [value for node in nodes for value in node.outputs]
    return sum(getattr(value.type, "nbytes", None) or 0 for value in (*weights, *results))
