"""The plan queue: its two FIFOs stay in step, so each plan starts with its own kernel."""

from amaranth import Cat

from ane_rtl.control.plan_queue import PlanQueue
from ane_rtl.plan import Plan
from tb.formal.contracts import fifo_level
from tb.formal.proof import Proof

INDUCTION, REACH = 2, 8
CASES = (None,)


def proof(_):
    p = Proof(PlanQueue())
    block, tasks = p.block, p.inside.tasks
    p.assume("a_push_has_room", block.has_room, when=block.push)
    p.assume("a_task_takes_a_cycle", ~block.may_start, when=block.start)

    def without_kernel(plan):
        return Cat(getattr(plan, name) for name in Plan.members if name != "kernel")

    was_head, streams = p.past(tasks.block.o.payload), block.streams
    p.ensure("the_head_starts", without_kernel(block.plan) == was_head[:-1], when=block.start)
    p.ensure("it_opens_its_streams", block.opens_streams == was_head[-1], when=block.start)
    p.ensure("it_has_that_kernel", block.plan.kernel == streams.kernel, when=block.opens_streams)

    waiting, kernels = (fifo_level(p, n, getattr(p.inside, n)) for n in ("tasks", "kernels"))
    ring = tasks.storage
    flags = (
        ring.storage.peek(ring.consume + n)[-1] & (n < waiting) for n in range(ring.block.depth)
    )
    p.lemma("each_has_its_kernel", kernels == sum(flags) + block.opens_streams)
    p.cover("every_waiting_plan_has_a_kernel", kernels == ring.block.depth)
    p.lemma("opens_at_a_start", block.start, when=block.opens_streams)
    return p
