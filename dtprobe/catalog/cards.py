"""Cards that can be bought or rented, with their architecture and memory.

Names are those that the drivers report (NVIDIA's g_nv_name_released.h, Intel's devices_base.inl).
docs/cards.md lists the tables that each row was checked against.
"""

from typing import NamedTuple

from dtprobe.catalog import architectures


class Card(NamedTuple):
    # The name without the vendor's.
    name: str
    arch: str
    # The sizes in which it is sold, in GiB, which vendors write as GB. There are none if it
    # shares the host's memory, or if the sources disagree.
    sizes: tuple[int, ...]
    aliases: tuple[str, ...] = ()

    @property
    def vendor(self) -> str:
        return architectures.vendor(self.arch)

    def memory_bytes(self, size: int) -> int:
        """Return the memory that the driver reports for the card that is sold in this size."""
        return _REPORTED_MIB.get((self.name, size), size << 10) << 20


# fmt: off
_BY_ARCH: dict[str, dict[str, int | tuple[int, ...]]] = {
    "sm_37": {"Tesla K80": 12},
    "sm_50": {
        "Tesla M10": 8, "GeForce GTX 750 Ti": (1, 2, 4), "GeForce GTX 960M": (2, 4),
    },
    "sm_52": {
        "Tesla M40": (12, 24), "Tesla M60": 8, "GeForce GTX 970": 4, "GeForce GTX 980": 4,
        "GeForce GTX 980 Ti": 6, "GeForce GTX TITAN X": 12, "GeForce GTX 950": 2,
        "GeForce GTX 960": (2, 4), "Quadro M4000": 8, "Quadro M6000": (12, 24),
    },
    "sm_53": {"Jetson Nano": (2, 4)},
    "sm_60": {"Tesla P100": (12, 16), "Quadro GP100": 16},
    "sm_61": {
        "Tesla P4": 8, "Tesla P40": 24,
        "Quadro P1000": 4, "Quadro P2000": (4, 5), "Quadro P4000": 8, "Quadro P5000": 16,
        "Quadro P6000": 24, "TITAN X Pascal": 12, "TITAN Xp": 12,
        "GeForce GT 1030": 2, "GeForce GTX 1050": (2, 3, 4), "GeForce GTX 1050 Ti": 4,
        "GeForce GTX 1060": (3, 5, 6), "GeForce GTX 1070": 8, "GeForce GTX 1070 Ti": 8,
        "GeForce GTX 1080": 8, "GeForce GTX 1080 Ti": 11, "Quadro P400": 2, "Quadro P2200": 5,
        "Quadro P600": (2, 4), "Quadro P620": (2, 4),
        "GeForce GTX 1050 Laptop": (2, 3, 4), "GeForce GTX 1050 Ti Laptop": (2, 4),
        "GeForce GTX 1060 Laptop": (3, 6), "GeForce GTX 1070 Laptop": 8,
        "GeForce GTX 1080 Laptop": 8, "GeForce MX150": (2, 4), "GeForce MX250": (2, 4),
        "GeForce MX330": (2, 4), "GeForce MX350": (2, 4),
        # Mining cards, whose firmware decides how much of their memory is used.
        "P102-100": (), "P104-100": (), "P106-100": (),
    },
    "sm_62": {"Jetson TX2": (4, 8)},
    "sm_70": {"Tesla V100": (16, 32), "Tesla V100S": 32, "Quadro GV100": 32, "TITAN V": 12},
    "sm_72": {"Jetson AGX Xavier": (16, 32, 64), "Jetson Xavier NX": (8, 16)},
    "sm_75": {
        "Tesla T4": 16, "T4G": 16, "Tesla T10": 16,
        "Quadro RTX 3000": 6, "Quadro RTX 4000": 8, "Quadro RTX 5000": 16, "Quadro RTX 6000": 24,
        "Quadro RTX 8000": 48, "TITAN RTX": 24,
        "GeForce RTX 2060": (6, 12), "GeForce RTX 2060 SUPER": 8, "GeForce RTX 2070": 8,
        "GeForce RTX 2070 SUPER": 8, "GeForce RTX 2080": 8, "GeForce RTX 2080 SUPER": 8,
        "GeForce RTX 2080 Ti": 11, "GeForce RTX 2060 Laptop": 6, "GeForce RTX 2070 Laptop": 8,
        "GeForce RTX 2070 SUPER Laptop": 8, "GeForce RTX 2080 Laptop": 8,
        "GeForce RTX 2080 SUPER Laptop": 8,
        "CMP 40HX": 8, "CMP 50HX": 10,
        # These have no tensor cores.
        "CMP 30HX": 6,
        "GeForce GTX 1630": 4, "GeForce GTX 1650": 4, "GeForce GTX 1650 SUPER": 4,
        "GeForce GTX 1660": 6, "GeForce GTX 1660 SUPER": 6, "GeForce GTX 1660 Ti": 6,
        "GeForce GTX 1650 Laptop": 4, "GeForce GTX 1650 Ti Laptop": 4,
        "GeForce GTX 1660 Ti Laptop": 6, "GeForce MX450": 2, "GeForce MX550": (2, 4),
        "T400": (2, 4), "T500 Laptop": (2, 4), "T550 Laptop": 4, "T600": 4, "T600 Laptop": 4,
        "T1000": (4, 8), "T1200 Laptop": 4, "Quadro T1000 Laptop": 4, "Quadro T2000 Laptop": 4,
    },
    "sm_80": {"A30": 24, "A100": (40, 64, 80), "A800": (40, 80), "CMP 170HX": (8, 10)},
    "sm_86": {
        "A2": 16, "A10": 24, "A10G": 24, "A16": 16, "A40": 48, "A10M": 20, "CMP 70HX": 8,
        "CMP 90HX": 10,
        "RTX A400": 4, "RTX A1000": 8, "RTX A2000": (6, 12), "RTX A4000": 16, "RTX A4500": 20,
        "RTX A5000": 24, "RTX A5500": 24, "RTX A6000": 48,
        "RTX A500 Laptop": 4, "RTX A1000 Laptop": (4, 6), "RTX A2000 Laptop": (4, 8),
        "RTX A3000 Laptop": (6, 12), "RTX A4000 Laptop": 8, "RTX A4500 Laptop": 16,
        "RTX A5000 Laptop": 16, "RTX A5500 Laptop": 16,
        "GeForce RTX 3050": (4, 6, 8), "GeForce RTX 3060": (8, 12), "GeForce RTX 3060 Ti": 8,
        "GeForce RTX 3070": 8, "GeForce RTX 3070 Ti": 8, "GeForce RTX 3080": (10, 12),
        "GeForce RTX 3080 Ti": 12, "GeForce RTX 3090": 24, "GeForce RTX 3090 Ti": 24,
        "GeForce MX570": (2, 4), "GeForce RTX 2050 Laptop": 4, "GeForce RTX 3050 Laptop": (4, 6),
        "GeForce RTX 3050 Ti Laptop": 4, "GeForce RTX 3060 Laptop": 6,
        "GeForce RTX 3070 Laptop": 8, "GeForce RTX 3070 Ti Laptop": 8,
        "GeForce RTX 3080 Laptop": (8, 16), "GeForce RTX 3080 Ti Laptop": 16,
    },
    "sm_87": {"Jetson AGX Orin": (32, 64), "Jetson Orin NX": (8, 16), "Jetson Orin Nano": (4, 8)},
    "sm_89": {
        "L2": 24, "L4": 24, "L20": 48, "L40": 48, "L40S": 48, "L40G": 24,
        "RTX 2000 Ada": 16, "RTX 4000 Ada": 20, "RTX 4000 SFF Ada": 20, "RTX 4500 Ada": 24,
        "RTX 5000 Ada": 32, "RTX 5880 Ada": 48, "RTX 6000 Ada": 48,
        "RTX 500 Ada Laptop": 4, "RTX 1000 Ada Laptop": 6, "RTX 2000 Ada Laptop": 8,
        "RTX 3000 Ada Laptop": 8, "RTX 3500 Ada Laptop": 12, "RTX 4000 Ada Laptop": 12,
        "RTX 5000 Ada Laptop": 16,
        "GeForce RTX 4060": 8, "GeForce RTX 4060 Ti": (8, 16), "GeForce RTX 4070": 12,
        "GeForce RTX 4070 SUPER": 12, "GeForce RTX 4070 Ti": 12, "GeForce RTX 4070 Ti SUPER": 16,
        "GeForce RTX 4080": 16, "GeForce RTX 4080 SUPER": 16, "GeForce RTX 4090": 24,
        "GeForce RTX 4090 D": 24,
        "GeForce RTX 4050 Laptop": 6, "GeForce RTX 4060 Laptop": 8, "GeForce RTX 4070 Laptop": 8,
        "GeForce RTX 4080 Laptop": 12, "GeForce RTX 4090 Laptop": 16,
        # An Ada chip, whatever its number says.
        "GeForce RTX 3050 A Laptop": 4,
    },
    "sm_90": {
        "H20": 96, "H20-3e": 141, "H100": 80, "H100 NVL": 94, "H200": 141, "H200 NVL": 141,
        "H800": 80, "H800 NVL": 94, "GH200": (96, 144),
        # The driver names this one after its CPU's memory.
        "GH200 480GB": 96,
    },
    # These were announced with 192 and 288 GB, and ship with less.
    "sm_100": {"B200": 180, "GB200": 186},
    "sm_103": {"B300": 270, "GB300": 279},
    "sm_110": {"Jetson T5000": 128},
    "sm_120": {
        "RTX PRO 2000 Blackwell": 16, "RTX PRO 4000 Blackwell": 24,
        "RTX PRO 4000 Blackwell SFF": 24, "RTX PRO 4500 Blackwell": 32,
        "RTX PRO 5000 Blackwell": (48, 72), "RTX PRO 6000 Blackwell": 96, "RTX 6000D": 84,
        "GeForce RTX 5050": 8, "GeForce RTX 5060": 8, "GeForce RTX 5060 Ti": (8, 16),
        "GeForce RTX 5070": 12, "GeForce RTX 5070 Ti": 16, "GeForce RTX 5080": 16,
        "GeForce RTX 5090": 32, "GeForce RTX 5090 D": 32, "GeForce RTX 5090 D v2": 24,
        "GeForce RTX 5050 Laptop": 8, "GeForce RTX 5060 Laptop": 8,
        "GeForce RTX 5070 Laptop": (8, 12), "GeForce RTX 5070 Ti Laptop": 12,
        "GeForce RTX 5080 Laptop": 16, "GeForce RTX 5090 Laptop": 24,
        "RTX PRO 500 Blackwell Laptop": (), "RTX PRO 1000 Blackwell Laptop": (),
        "RTX PRO 2000 Blackwell Laptop": (), "RTX PRO 3000 Blackwell Laptop": (),
        "RTX PRO 4000 Blackwell Laptop": (), "RTX PRO 5000 Blackwell Laptop": (),
    },
    "sm_121": {"GB10": (64, 128)},

    "gfx803": {
        "Radeon RX 470": (4, 8), "Radeon RX 480": (4, 8), "Radeon RX 560": (2, 4),
        "Radeon RX 570": (4, 8), "Radeon RX 580": (4, 8), "Radeon RX 590": 8,
    },
    "gfx900": {"Instinct MI25": 16, "Radeon RX Vega 56": 8, "Radeon RX Vega 64": 8},
    "gfx906": {
        "Instinct MI50": (16, 32), "Instinct MI60": 32, "Instinct MI50/MI60": (16, 32),
        "Radeon VII": 16, "Radeon PRO VII": 16,
    },
    "gfx908": {"Instinct MI100": 32},
    "gfx90a": {
        "Instinct MI210": 64, "Instinct MI250": 128, "Instinct MI250X": 128,
        # The driver's name for one of such a card's two dies.
        "Instinct MI250X/MI250": 64,
    },
    "gfx942": {
        "Instinct MI300A": 128, "Instinct MI300X": 192, "Instinct MI308X": (),
        "Instinct MI325X": 256,
    },
    "gfx950": {"Instinct MI350X": 288, "Instinct MI355X": 288},
    "gfx1010": {
        "Radeon RX 5600 XT": 6, "Radeon RX 5700": 8, "Radeon RX 5700 XT": 8, "Radeon PRO W5700": 8,
    },
    "gfx1011": {"Radeon PRO V520": 8},
    "gfx1012": {"Radeon RX 5500 XT": (4, 8), "Radeon PRO W5500": 8},
    "gfx1030": {
        "Radeon RX 6800": 16, "Radeon RX 6800 XT": 16, "Radeon RX 6900 XT": 16,
        "Radeon RX 6950 XT": 16, "Radeon PRO V620": 32, "Radeon PRO W6800": 32,
    },
    "gfx1031": {
        "Radeon RX 6700": 10, "Radeon RX 6700 XT": 12, "Radeon RX 6750 XT": 12,
        "Radeon RX 6800M": 12, "Radeon RX 6700M": 10, "Radeon RX 6750 GRE": (10, 12),
    },
    "gfx1032": {
        "Radeon RX 6600": 8, "Radeon RX 6600 XT": 8, "Radeon RX 6650 XT": 8, "Radeon RX 6600M": 8,
        "Radeon PRO W6600": 8, "Radeon RX 6700S": 8, "Radeon RX 6800S": 8,
    },
    "gfx1034": {"Radeon RX 6400": 4, "Radeon RX 6500 XT": (4, 8), "Radeon PRO W6400": 4},
    "gfx1035": {"Radeon 660M": (), "Radeon 680M": ()},
    "gfx1100": {
        "Radeon RX 7900 GRE": 16, "Radeon RX 7900 XT": 20, "Radeon RX 7900 XTX": 24,
        "Radeon RX 7900M": 16, "Radeon PRO W7800": (32, 48), "Radeon PRO W7900": 48,
    },
    "gfx1101": {
        "Radeon RX 7700 XT": 12, "Radeon RX 7800 XT": 16, "Radeon PRO V710": 28,
        "Radeon PRO W7700": 16, "Radeon RX 7700": 16, "Radeon RX 7800M": 12,
    },
    "gfx1102": {
        "Radeon RX 7600": 8, "Radeon RX 7600 XT": 16, "Radeon RX 7600M XT": 8,
        "Radeon RX 7600S": 8, "Radeon RX 7700S": 8, "Radeon PRO W7500": 8, "Radeon PRO W7600": 8,
        "Radeon RX 7650 GRE": 8,
    },
    "gfx1103": {"Radeon 740M": (), "Radeon 760M": (), "Radeon 780M": ()},
    "gfx1150": {"Radeon 880M": (), "Radeon 890M": ()},
    "gfx1151": {"Radeon 8050S": (), "Radeon 8060S": ()},
    "gfx1152": {"Radeon 840M": (), "Radeon 860M": ()},
    "gfx1200": {"Radeon RX 9060": 8, "Radeon RX 9060 XT": (8, 16)},
    "gfx1201": {
        "Radeon RX 9070": 16, "Radeon RX 9070 GRE": 12, "Radeon RX 9070 XT": 16,
        "Radeon AI PRO R9700": 32,
    },

    "xe-lp": {"Iris Xe": (), "UHD 730": (), "UHD 750": (), "UHD 770": ()},
    "xe-lpg": {"Meteor Lake": ()},
    "xe-lpgplus": {"Arc 130T": (), "Arc 140T": ()},
    "xe-hpg": {
        "Arc A310": 4, "Arc A380": 6, "Arc A580": 8, "Arc A750": 8, "Arc A770": (8, 16),
        "Arc A350M": 4, "Arc A370M": 4, "Arc A550M": 8, "Arc A730M": 12, "Arc A770M": 16,
        "Arc A570M": 8, "Arc Pro A40": 6, "Arc Pro A50": 6, "Arc Pro A60": 12,
        "Data Center GPU Flex 140": 6, "Data Center GPU Flex 170": 16,
    },
    "xe-hpc": {
        "Data Center GPU Max 1100": 48, "Data Center GPU Max 1350": 96,
        "Data Center GPU Max 1550": 128,
    },
    "xe2-lpg": {"Arc 130V": (), "Arc 140V": ()},
    "xe2-hpg": {
        "Arc B570": 10, "Arc B580": 12, "Arc Pro B50": 16, "Arc Pro B60": 24, "Arc Pro B70": 32,
        "Arc Pro B65": (),
    },
    "xe3-lpg": {"Arc B370": (), "Arc B390": ()},

    "apple-m1": {"M1": (), "M1 Pro": (), "M1 Max": (), "M1 Ultra": ()},
    "apple-m2": {"M2": (), "M2 Pro": (), "M2 Max": (), "M2 Ultra": ()},
    "apple-m3": {"M3": (), "M3 Pro": (), "M3 Max": (), "M3 Ultra": ()},
    "apple-m4": {"M4": (), "M4 Pro": (), "M4 Max": ()},
    "apple-m5": {"M5": (), "M5 Pro": (), "M5 Max": (), "M5 Ultra": ()},
}

# nvidia-smi's total, where ECC or firmware makes it less than the size on the box. The figures
# are from published nvidia-smi output, such as modal-labs/modal-client#2797.
_REPORTED_MIB = {
    ("Tesla T4", 16): 15_360, ("A2", 16): 15_356, ("A16", 16): 15_356,
    ("A10", 24): 23_028, ("A10G", 24): 23_028, ("L4", 24): 23_034,
    ("A40", 48): 46_068, ("L20", 48): 46_068, ("L40", 48): 46_068, ("L40S", 48): 46_068,
    ("H100", 80): 81_559, ("H100 NVL", 94): 95_830, ("H20", 96): 97_871,
    ("H200", 141): 143_771, ("H200 NVL", 141): 143_771, ("H20-3e", 141): 143_771,
    ("B200", 180): 183_359, ("GB200", 186): 189_471,
    ("B300", 270): 275_040, ("GB300", 279): 284_208,
    ("RTX PRO 6000 Blackwell", 96): 97_887,
    # These are taken to be like the cards above that have the same chip and memory.
    ("T4G", 16): 15_360, ("L2", 24): 23_034, ("L40G", 24): 23_034, ("H800", 80): 81_559,
    ("H800 NVL", 94): 95_830, ("GH200", 96): 97_871, ("GH200 480GB", 96): 97_871,
}

# Other names in use. A name that several cards have is refused as ambiguous.
_ALIASES = {
    "GeForce GTX TITAN X": "TITAN X", "TITAN X Pascal": "TITAN X", "TITAN RTX": "RTX TITAN",
    "T1000": "Quadro T1000",
    "Quadro RTX 3000": "Quadro RTX 3000 Laptop", "Quadro RTX 4000": "Quadro RTX 4000 Laptop",
    "Quadro RTX 5000": "Quadro RTX 5000 Laptop", "Quadro RTX 6000": "Quadro RTX 6000 Laptop",
    "Tesla V100": "V100D, V100X, V100DX, V100 H, V100 LS, V100 N", "A30": "A30X",
    "A800": "A800D, A800DX, A800 LC", "H800": "H800XM", "H800 NVL": "H800L",
    "Jetson Nano": "Tegra X1",
    "A100": "A100D, A100X, A100DX, A100-PG509-200",
    "H100": "H100XM, H100 Mega", "H100 NVL": "H100L, H100XL, H100 94GB",
    "H20-3e": "H20X, H20 141GB",
    "H200": "H200X", "B200": "B200X, B200 192GB", "B300": "B300X, B300 288GB, B300 SXM6 AC",
    "GB300": "GB300 288GB",
    "GB200": "GB200 NVL72, GB200 NVL4", "GH200 480GB": "GH200 120GB", "GB10": "DGX Spark",
    "RTX PRO 4500 Blackwell": "RTX PRO 4500 Blackwell Workstation, RTX PRO 4500 WS",
    "RTX PRO 6000 Blackwell": "RTX PRO 6000 Blackwell Server, RTX PRO 6000 Blackwell Workstation, "
        "RTX PRO 6000 Blackwell Max-Q Workstation, RTX PRO 6000 Blackwell Max-Q, RTX PRO 6000 WS, "
        "RTX PRO 6000 Blackwell DC, RTX PRO 6000 SE, RTX PRO 6000 S",
    "Jetson AGX Orin": "Jetson Orin", "Jetson Orin NX": "Jetson Orin",
    "Jetson Orin Nano": "Jetson Orin, Jetson Orin Nano Super", "Jetson T5000": "Jetson AGX Thor",
    "Instinct MI300A": "MI300", "Instinct MI300X": "MI300", "Instinct MI325X": "MI325",
    "Instinct MI350X": "MI350", "Instinct MI355X": "MI355",
    "Radeon RX 7900 GRE": "RX 7900", "Radeon RX 7900 XT": "RX 7900",
    "Radeon RX 7900 XTX": "RX 7900",
    "Radeon RX 580": "RX 580 2048SP",
    "Radeon RX Vega 56": "RX Vega", "Radeon RX Vega 64": "RX Vega",
    "Radeon PRO W7900": "PRO W7900 Dual Slot", "Radeon AI PRO R9700": "PRO R9700",
    "Radeon 8060S": "Ryzen AI Max+ 395, Ryzen AI Max+ PRO 395, Strix Halo",
    "Meteor Lake": "Arc Graphics", "Arc 140T": "Arc Graphics",
    "Arc 140V": "Arc Graphics, Lunar Lake",
    "Arc A310": "Arc A310 LP", "Arc Pro A40": "Arc Pro A40/A50",
    "Data Center GPU Max 1100": "Max 1100C",
}
# fmt: on
# SUPER is often cut to S, as in 4070S.
_ALIASES |= {
    name: name.removesuffix("UPER")
    for cards in _BY_ARCH.values()
    for name in cards
    if name.endswith("SUPER")
}

CARDS = tuple(
    Card(
        name,
        arch,
        (sizes,) if isinstance(sizes, int) else sizes,
        tuple(_ALIASES[name].split(", ")) if name in _ALIASES else (),
    )
    for arch, cards in _BY_ARCH.items()
    for name, sizes in cards.items()
)
