"""The paper's algorithms, transcribed literally in float64. Nothing here shares code with the product."""

import numpy as np
from scipy import ndimage


def disk(radius):
    span = range(-radius, radius + 1)
    return np.array([(y, x) for y in span for x in span if x * x + y * y <= radius * radius])


def background(patches):
    """The mean and the shrunk covariance of patches[..., frame, pixel]."""
    count, size = patches.shape[-2:]
    mean = patches.mean(axis=-2)
    centred = patches - mean[..., None, :]
    sample = np.swapaxes(centred, -1, -2) @ centred / count
    variances = np.einsum("...ii->...i", sample)
    trace_of_square, squares = np.einsum("...ij,...ij->...", sample, sample), (variances**2).sum(axis=-1)
    rho = (trace_of_square + variances.sum(axis=-1) ** 2 - 2 * squares) / ((count + 1) * (trace_of_square - squares))
    rho = rho.clip(0, 1)[..., None, None]
    covariance = (1 - rho) * sample
    covariance[..., range(size), range(size)] = variances
    return mean, covariance


def on_detector(x, y, angle_deg, center):
    separation, position_angle = np.hypot(x - center[0], y - center[1]), np.arctan2(center[0] - x, y - center[1])
    turned = position_angle - np.radians(angle_deg)
    return center[0] - separation * np.sin(turned), center[1] + separation * np.cos(turned)


def filter_row(cube, y, psf, radius):
    """c[x] and d[t, x] of Algorithm 2 along one row."""
    offsets, columns = disk(radius), np.arange(radius, cube.shape[2] - radius)
    h = psf[len(psf) // 2 + offsets[:, 0], len(psf) // 2 + offsets[:, 1]].astype(float)
    patches = np.ascontiguousarray(cube[:, y + offsets[:, 0], columns[:, None] + offsets[:, 1]].swapaxes(0, 1), float)
    mean, covariance = background(patches)
    w = np.linalg.solve(covariance, np.broadcast_to(h, mean.shape)[..., None])
    return w[..., 0] @ h, ((patches - mean[:, None]) @ w)[..., 0].T


def algorithm_2(cube, angles_deg, psf, center, radius, mapper=map):
    """a and b. `psf` is odd and centred."""
    count, height, width = cube.shape
    c, d = np.zeros((height, width)), np.zeros(cube.shape)
    rows = range(radius, height - radius)
    for y, (c_row, d_row) in zip(rows, mapper(lambda y: filter_row(cube, y, psf, radius), rows), strict=True):
        c[y, radius:-radius], d[:, y, radius:-radius] = c_row, d_row
    dy, dx = np.indices((height, width)) - np.array(center)[::-1, None, None]

    def derotate(t):
        cos, sin = np.cos(np.radians(angles_deg[t])), np.sin(np.radians(angles_deg[t]))
        where = np.array([center[1] - sin * dx + cos * dy, center[0] + cos * dx + sin * dy])
        return np.array([ndimage.map_coordinates(image, where, order=1) for image in (c, d[t])])

    return sum(mapper(derotate, range(count)))


def algorithm_1(cube, angles_deg, psf_at, center, radius, x, y):
    """a and b at one map position. `psf_at(dx, dy)` is the PSF."""
    offsets, a, b = disk(radius), 0.0, 0.0
    for t, angle in enumerate(angles_deg):
        u, v = on_detector(x, y, angle, center)
        rows, columns = int(np.floor(v + 0.5)) + offsets[:, 0], int(np.floor(u + 0.5)) + offsets[:, 1]
        patches = cube[:, rows, columns].astype(float)
        mean, covariance = background(patches)
        h = psf_at(columns - u, rows - v)
        w = np.linalg.solve(covariance, h)
        a, b = a + w @ h, b + w @ (patches[t] - mean)
    return a, b
