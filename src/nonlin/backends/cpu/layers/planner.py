"""From a task and its operands' layouts to one job, if one job can do it."""

from collections.abc import Sequence

from nonlin.backends.cpu.driver import MOST_OPERANDS
from nonlin.backends.cpu.layers import interpreter, rules
from nonlin.backends.cpu.layers.backward import write_backward
from nonlin.backends.cpu.layers.forward import write_forward
from nonlin.backends.cpu.layers.script import Script
from nonlin.backends.cpu.layers.task import Goal, Task, batch_matrix, layer_matrices
from nonlin.backends.cpu.scheduling import Schedule
from nonlin.backends.cpu.targets import Target
from nonlin.backends.layouts import Layout, precision_of
from nonlin.backends.planner import Plan


def plan_layers(
    task: Task, given: Sequence[Layout | None], dtype: str, target: Target, threads: int
) -> Plan[Schedule] | None:
    """The job, or None if the task needs smaller steps or has wrong shapes. A number's layout is None."""
    # Backward has a result for each operand, and the tape and a gradient too.
    if 2 * task.chain.positions[-1].parameters.stop + 2 + interpreter.FIRST_ARRAY > MOST_OPERANDS:
        return None
    layouts = [layout or Layout((), (), precision_of(dtype).name) for layout in given]
    if not layouts[0].shape or any(0 in layout.shape for layout in layouts):
        return None
    x, layers = batch_matrix(0, layouts[0]), layer_matrices(task.chain, layouts)
    script = Script(target, precision_of(dtype))
    if x is None or layers is None or not rules.runs_as_one(script, task, layers, x.shape[1], threads):
        return None
    if task.goal is not Goal.GRADIENTS:
        buffers, multiplications = write_forward(script, task.goal, layouts, x, layers, dtype, threads)
    elif grad := batch_matrix(len(layouts) - 1, layouts[-1]):
        buffers, multiplications = write_backward(script, task.wanted, layouts, x, grad, layers, dtype)
    else:
        return None
    return script.plan(len(layouts), buffers, rules.tiles_per_thread(multiplications))
