"""How a run can fail, once its input has been accepted."""

from ane_arch.faults import Fault


class EngineFault(RuntimeError):
    """The engine ended the job with a fault."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class Mismatch(RuntimeError):
    """The RTL and the golden model disagree."""
