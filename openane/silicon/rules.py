"""Each rule of the engine's arithmetic, and how it is known.

`openane check`, `openane silicon` and docs/numerics.md all read this table. A rule is `silicon`
only if it names records that break when the rule is changed, which tb/openane/test_rules.py shows.
`r()` rounds to 11 significant bits: to nearest, ties away from zero.
"""

from dataclasses import dataclass

from ane_arch.fields import COMPILER, OURS, SILICON, Evidence


@dataclass(frozen=True)
class Rule:
    name: str
    block: str
    statement: str
    evidence: Evidence
    records: tuple[str, ...] = ()
    """The names of those that pin it."""


RULES: dict[str, Rule] = {}


class _Block:
    """Declares the rules of one block."""

    def __init__(self, name: str) -> None:
        self._name = name

    def silicon(self, name: str, statement: str, *records: str) -> Rule:
        return RULES.setdefault(name, Rule(name, self._name, statement, SILICON, records))

    def compiler(self, name: str, statement: str) -> Rule:
        return RULES.setdefault(name, Rule(name, self._name, statement, COMPILER))

    def ours(self, name: str, statement: str) -> Rule:
        return RULES.setdefault(name, Rule(name, self._name, statement, OURS))


_lane = _Block("MAC lane and accumulator")
SUBNORMALS = _lane.silicon(
    "subnormals",
    "A subnormal factor keeps exponent -14: it is neither flushed nor normalised",
    "conv-relu-16to64",
)
SMALL_PRODUCTS = _lane.silicon(
    "small products",
    "If the two exponents sum to less than -16, the product is zero",
    "gemm-64x256x256",
)
PRODUCT = _lane.silicon(
    "product",
    "Otherwise the exact product is rounded to a multiple of 2^-16, ties away, and added exactly",
    "gemm-64x256x256",
)
OVERFLOW = _lane.silicon(
    "overflow",
    "A sum outside [-32768, 32768) reads as an infinity of its sign",
    "article-pos-over",
    "article-neg-min",
    "article-neg-over",
)
READOUT = _lane.silicon(
    "readout",
    "Any other reads as `r(sum)`, and zero as +0",
    "gemm-64x256x256",
    "fp16-chain-2",
)
BIAS_IN_SUM = _lane.silicon(
    "bias in the sum", "A bias joins the sum ahead of that one rounding", "bias-1024-to-4096"
)
INTEGER_SUM = _lane.silicon(
    "integer sum",
    "Products of int8 codes are summed exactly, and the result is `r(r(sum) * step)`",
    "int-dot-channel-step",
)
SATURATION = _lane.ours(
    "saturation",
    "The first overflow sets the sign, and later terms do not undo it. A sum takes its bias, its "
    "taps in stream order, then `sum_bias`; a product that does not fit by itself overflows",
)
BIAS = _lane.ours(
    "bias", "A bias is rounded to a multiple of 2^-16 as a product is, and a post-scale acts on it"
)
BYTES = _lane.ours(
    "8-bit data",
    "A byte counts as its integer beside FP16 too. uint8 rounds as int8 does, and both saturate. "
    "int8 weights times int8 inputs sum in units of 2^-16, and dense taps enter in pairs",
)
POOLING = _lane.ours(
    "pooling",
    "A unit kernel sums as weights of 1 do; a lone term skips the accumulator, as "
    "`r(x + sum_bias)`. A product of taps rounds at each, and a maximum is exact. The planar "
    "engine scales and sums a window as it does a reduction",
)

_post = _Block("Post-processor")
COPY = _post.silicon(
    "copy", "A copy or a ReLU skips the accumulator, so no finite value is rounded", "relu-256x4096"
)
CHANNEL_STEP = _post.silicon(
    "channel step",
    "Each output channel can have a step of its own, also with a palette",
    "palette-groups",
)
STORE = _post.silicon(
    "store",
    "The store rounds once more, onto FP16's subnormals, and gives an infinity beyond 65504",
    "jacobi-25-steps",
    "subnormal-plus-0",
    "add-overflow",
)
TO_INT8 = _post.silicon("to int8", "Rounding to int8 is to nearest, ties away", "w8a8-chain-128")
NO_NAN = _post.silicon(
    "no NaN",
    "A NaN acts as +inf; `inf - inf` and `0 * inf` are +0",
    "relu-nan",
    "nan-plus-0",
    "inf-minus-inf",
    "zero-times-inf",
)
ORDER = _post.compiler("order", "The post-scale comes ahead of the activation")
POST_SCALE = _post.ours(
    "post-scale",
    "Any result `y` is scaled as an integer sum is: `r(y * r(channel's scale * post-scale))`",
)
RANGE = _post.ours(
    "range",
    "Infinity is the number 65536, and exponents run from -127 to 127. A scale keeps the sign of "
    "a zero; a ReLU, a table and a store that underflows give +0",
)

_lut = _Block("LUT interpolator")
INTERPOLATION = _lut.silicon(
    "interpolation",
    "GELU of an FP16 value is `r(near + r(r(far - near) * f))`, where `near` is the knot on the "
    "side of zero, `far` the next one out, and `f` the exact distance from `near`",
    "gelu-256x4096",
)
NEGATIVE_ROOTS = _lut.silicon(
    "negative roots", "The roots of a negative number are +0", "sqrt-neg", "rsqrt-neg"
)
TABLE_MODES = _lut.compiler("table modes", "A table has 33 knots, 2^-R apart, and one of ten modes")
TABLE = _lut.ours(
    "table",
    "Every table rounds as GELU's does, also behind a sum and on a negative tie. The clamps "
    "include their limits, the low one first. Beyond the last knot, modes 0 to 2 give "
    "`r(r(slope * x) + intercept)`, and the others stay at that knot. All cores use core 0's table",
)

_planar = _Block("Planar engine")
ADD = _planar.silicon(
    "add",
    "The sum or the difference of two sources is `r(a + b)`",
    "add-seven-pairs",
    "w4a8-split-adds",
    "jacobi-25-steps",
)
PLANAR_ZERO = _planar.silicon("planar zero", "A product of zero is +0", "add-mul-zero-sign")
OPERATIONS = _planar.compiler(
    "operations", "The pre-scale, the operation on two sources, the scale, then the bias"
)
MULTIPLY = _planar.ours("multiply", "The product of two sources is `r(a * b)`")
SCALAR = _planar.ours("scalar", "A pre-scale, a scale or a bias rounds once")
FUSED = _planar.ours("fused elementwise", "In a task with several steps, each one rounds")
SELECTION = _planar.ours(
    "selection",
    "A maximum, a minimum, an absolute value and a ReLU are exact; the last two follow the bias",
)
REDUCER = _planar.ours(
    "reducer",
    "Terms are cut towards zero to multiples of 2^-30 below 2^32, and reduced exactly. The "
    "leading 24 bits give `r(r(total * final_scale) + epsilon)`. Its reciprocal and its "
    "reciprocal root are correctly rounded",
)

_lowering = _Block("Compiler")
CHANNEL_SOFTMAX = _lowering.silicon(
    "channel softmax",
    "A softmax over channels takes 1 / sum from the reciprocal table",
    "channel-softmax-512",
)
SOFTMAX_TASKS = _lowering.compiler(
    "softmax tasks",
    "Its five tasks: the maximum `m`; `r(r(x - m) * log2(e))`; the exp2 table; the sum on the MAC "
    "lanes, with that reciprocal; the product",
)
LOG_LIMIT = _lowering.compiler("log limit", "The log table takes +inf to 0")
TENSOR_STEP = _lowering.ours(
    "tensor step",
    "With int8 inputs, one step for all the weights is applied as a step for each channel is. "
    "Either is `r(input's step * weights' step)`",
)
