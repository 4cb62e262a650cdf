"""The rules of a block, stated beside its logic (docs/idioms.md)."""

from amaranth import Cat, Module, Signal, Value

from ane_rtl.lib.logic import Expr


class Assertions:
    """Named rules, checked at every clock edge outside reset. State them outside any `m.If`.

    The platform decides what becomes of one. A bench's stops the simulation, and a proof's proves
    it. Synthesis and the fast simulator have no `add_assertion`, and get no logic at all.
    """

    def __init__(self, m: Module, platform: object) -> None:
        self._m, self._add = m, getattr(platform, "add_assertion", None)

    def always(self, name: str, condition: Expr, when: Expr = 1) -> None:
        """`condition` is true in every cycle in which `when` is."""
        if self._add:
            self._add(self._m, name, Value.cast(condition).bool(), Value.cast(when).bool())

    def stable(self, name: str, value: Expr, when: Expr) -> None:
        """After a cycle with `when` set, `value` is what it was in that cycle."""
        if self._add:
            now = Value.cast(value)
            before = Signal(now.shape(), name=f"{name}_before", reset_less=True)
            applies = Signal(name=f"{name}_applies")
            self._m.d.sync += [before.eq(now), applies.eq(when)]
            self.always(name, now == before, applies)

    def offer_holds(self, name: str, stream: Expr) -> None:
        """The rule of every stream: while it stalls, `valid` stays up and the payload holds."""
        self.stable(name, Cat(stream.valid, stream.payload), when=stream.valid & ~stream.ready)
