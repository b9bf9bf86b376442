"""IRDIS's filters, and what SPHERE's neutral densities pass in each.

The transmissions are the curves distributed with vlt-sphere (Vigan 2020), averaged over each filter's width.
"""

from typing import TypeAlias

ND_NAMES = ("ND_1.0", "ND_2.0", "ND_3.5")

Band: TypeAlias = tuple[str, float, float, float, float]
"""A channel's name, its wavelength in nm, and the transmission of each of ND_NAMES."""

_H3: Band = ("H3", 1667, 0.1397, 0.01789, 1.055e-3)
_H23: tuple[Band, Band] = (("H2", 1593, 0.1164, 0.01227, 5.558e-4), _H3)
_SAME_ON_BOTH_SIDES = {
    "BB_Y": (1043, 0.09289, 0.007961, 2.838e-4),
    "BB_J": (1245, 0.06261, 0.003355, 6.034e-5),
    "BB_H": (1625, 0.1258, 0.01499, 8.459e-4),
    "BB_Ks": (2182, 0.1448, 0.02236, 1.432e-3),
    "NB_BrG": (2170, 0.1432, 0.02152, 1.348e-3),
    "NB_CO": (2290, 0.1421, 0.02339, 1.55e-3),
    "NB_CntH": (1573, 0.1101, 0.01091, 4.533e-4),
    "NB_CntJ": (1213, 0.06054, 0.003127, 5.362e-5),
    "NB_CntK1": (2091, 0.1497, 0.02221, 1.409e-3),
    "NB_CntK2": (2266, 0.1399, 0.02227, 1.463e-3),
    "NB_FeII": (1642, 0.1321, 0.01592, 8.629e-4),
    "NB_H2": (2124, 0.1476, 0.02201, 1.371e-3),
    "NB_HeI": (1085, 0.07512, 0.004928, 1.15e-4),
    "NB_PaB": (1283, 0.06136, 0.003208, 5.564e-5),
}

BANDS: dict[str, tuple[Band, Band]] = {
    "DB_Y23": (("Y2", 1022, 0.09925, 0.008819, 3.112e-4), ("Y3", 1076, 0.07784, 0.005322, 1.317e-4)),
    "DB_J23": (("J2", 1190, 0.06137, 0.003221, 5.639e-5), ("J3", 1273, 0.06104, 0.003175, 5.475e-5)),
    "DB_H23": _H23,
    "DB_NDH23": _H23,
    "DB_H34": (_H3, ("H4", 1733, 0.1564, 0.02262, 1.568e-3)),
    "DB_K12": (("K1", 2110, 0.1484, 0.02212, 1.392e-3), ("K2", 2251, 0.14, 0.02205, 1.437e-3)),
} | {name: (("left", *band), ("right", *band)) for name, band in _SAME_ON_BOTH_SIDES.items()}
