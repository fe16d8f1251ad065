"""A float64 least-squares fit of a track to its hits, with a kink at each station. It shares no code with ours."""

import numpy as np

KAPPA = 2.99792458e-3
SILICON_G_PER_CM2, EXCITATION_GEV, ELECTRON_GEV = 21.82, 173e-9, 0.511e-3


def _derivative(field, z, state, qp):
    x, y, tx, ty = state
    bx, by, bz = field.at(x, y, z)
    scale = KAPPA * qp * np.sqrt(1 + tx**2 + ty**2)
    bend_x, bend_y = tx * ty * bx - (1 + tx**2) * by + ty * bz, (1 + ty**2) * bx - tx * ty * by - tx * bz
    return np.array([tx, ty, scale * bend_x, scale * bend_y])


def _flown(field, state, qp, start, stop, steps=2):
    step = (stop - start) / steps
    for z in start + step * np.arange(steps)[:, None]:
        a = _derivative(field, z, state, qp)
        b = _derivative(field, z + step / 2, state + step / 2 * a, qp)
        c = _derivative(field, z + step / 2, state + step / 2 * b, qp)
        state = state + step / 6 * (a + 2 * b + 2 * c + _derivative(field, z + step, state + step * c, qp))
    return state


def _path(field, parameters, z, mass, thickness, noise_qp):
    """x and y at each hit. After the first five, the parameters are the kinks, in units of their own σ."""
    state, qp, places = parameters[:4], parameters[4], [parameters[:2]]
    for station in range(len(z) - 1):
        x, y, tx, ty = state
        secant, p = np.sqrt(1 + tx**2 + ty**2), 1 / abs(qp)
        path, energy = thickness * secant, np.hypot(p, mass)
        angle = 0.0136 * np.hypot(1 / noise_qp, mass) * noise_qp**2 * np.sqrt(path) * (1 + 0.038 * np.log(path))
        first, second = parameters[5 + 2 * station : 7 + 2 * station] * angle * secant
        root = np.sqrt(1 + tx**2)
        state = np.array([x, y, tx + root * first, ty + (tx * ty * first + secant * second) / root])
        logarithm = np.log(2 * ELECTRON_GEV * np.minimum((p / mass) ** 2, 10) / EXCITATION_GEV)
        energy = energy - 0.307e-3 * 0.4985 * SILICON_G_PER_CM2 * path * ((energy / p) ** 2 * logarithm - 1)
        qp = np.sign(qp) / np.sqrt(energy**2 - mass**2)
        state = _flown(field, state, qp, z[station], z[station + 1])
        places.append(state[:2])
    return np.array(places)


def exact_track_fit(field, hits, start, mass, thickness):
    """`hits` has x, y, z, var_x, var_y and cov_xy as (stations, tracks). Gives the state, its covariance and χ²."""
    x, y, z, xx, yy, xy = (hits[name].astype(float) for name in ("x", "y", "z", "var_x", "var_y", "cov_xy"))
    parameters = np.vstack([start, np.zeros((2 * len(z) - 2, z.shape[1]))])

    def residuals(parameters, noise_qp):
        dx, dy = (_path(field, parameters, z, mass, thickness, noise_qp) - np.stack([x, y], axis=1)).swapaxes(0, 1)
        return np.vstack([dx / np.sqrt(xx), (dy - xy / xx * dx) / np.sqrt(yy - xy**2 / xx), parameters[5:]])

    for _ in range(3):
        qp, steps = parameters[4], np.diag([1e-6] * 5 + [1e-3] * (len(parameters) - 5))
        now = residuals(parameters, qp)
        design = np.array([(residuals(parameters + step[:, None], qp) - now) / step.sum() for step in steps]).T
        covariance = np.linalg.inv(design.swapaxes(1, 2) @ design)
        parameters = parameters - np.einsum("tij,trj,rt->it", covariance, design, now)
    return parameters[:5], covariance[:, :5, :5], (residuals(parameters, parameters[4]) ** 2).sum(axis=0)
