"""Activation tables as Apple's compiler emits them for H13 (`compiler`).

The words are recorded in joshuaswarren/mil-hwx-compiler
(plugins/H16G/Encoding/H16GLUTEncoderData.inc); those of tanh also in eiln.github.io/posts/ane.html.
"""

from ane_arch.table import Table

SIGMOID = Table.from_hex("""
    c8f8 4829 0000 3c00
    0d7f 1087 1377 1626 1910 1c2b 1eda 21a0 249b 2781 2a12 2cdb 2fa1 31d6 344e 360a 3800
    38fb 39d9 3a8a 3b0c 3b65 3b9f 3bc4 3bdb 3be9 3bf2 3bf8 3bfb 3bfd 3bfe 3bff 3bff
    09ac 170c 163e 3be6 0001 0001""")

TANH = Table.from_hex("""
    0000 4400 0000 3c00
    0000 2ff5 33d6 35bc 3765 3870 3915 39a2 3a18 3a79 3ac9 3b0a 3b3e 3b67 3b88 3ba2 3bb6
    3bc6 3bd3 3bdd 3be5 3beb 3bef 3bf3 3bf6 3bf8 3bfa 3bfb 3bfc 3bfd 3bfe 3bfe 3bff
    0000 0000 0000 3c00 0003 0060""")

GELU = Table.from_hex("""
    c466 7c00 0000 7c00
    0000 8e8a 9230 9757 9bf0 a011 a3bf a6ec a9bf ac75 ae67 b03d b11e b184 b104 aecf 922d
    3098 357e 389f 3ab8 3c78 3d9a 3eb9 3fd2 4072 40f8 417c 41fe 427f 4300 4380 4400
    0000 0000 3c00 0000 0002 0001""")
