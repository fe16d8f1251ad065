"""An independent float64 reference: tracks integrated by Runge-Kutta, and the vertex fit as plain least squares."""

import numpy as np
import pyarrow as pa
from scipy.optimize import least_squares

from flesim.stream.data.field import KAPPA
from flesim.stream.data.particles import LAMBDA, MASS, OMEGA, PION, PROTON, XI
from flesim.stream.data.tracks import COVARIANCE, STATE, TRACKS, Events

VERTEX_SIGMA = np.array([1e-3, 1e-3, 5e-3])


def follow(field, point, momentum, charge, z, steps=8):
    """Rows of (x, y, tx, ty, qp) at the plane z."""
    qp = charge / np.linalg.norm(momentum, axis=1)

    def derivative(at, state):
        x, y, tx, ty = state
        bx, by, bz = field.at(x, y, at)
        k = KAPPA * qp * np.sqrt(1 + tx**2 + ty**2)
        return np.array(
            [tx, ty, k * (tx * ty * bx - (1 + tx**2) * by + ty * bz), k * ((1 + ty**2) * bx - tx * ty * by - tx * bz)]
        )

    state = np.array([point[:, 0], point[:, 1], *(momentum[:, :2] / momentum[:, 2:]).T])
    at, step = point[:, 2], (z - point[:, 2]) / steps
    for _ in range(steps):
        k1 = derivative(at, state)
        k2 = derivative(at + step / 2, state + step / 2 * k1)
        k3 = derivative(at + step / 2, state + step / 2 * k2)
        k4 = derivative(at + step, state + step * k3)
        state, at = state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4), at + step
    return np.column_stack([*state, qp])


def momentum_of(state):
    direction = np.column_stack([state[:, 2:4], np.ones(len(state))])
    return direction / (np.linalg.norm(direction, axis=1) * np.abs(state[:, 4]))[:, None]


def two_body(rng, momentum, mass, masses):
    """Isotropic in the mother's frame."""
    m1, m2 = masses
    rest = rng.normal(size=momentum.shape)
    size = np.sqrt((mass**2 - (m1 + m2) ** 2) * (mass**2 - (m1 - m2) ** 2)) / (2 * mass)
    rest *= size / np.linalg.norm(rest, axis=1, keepdims=True)
    energy = np.sqrt((momentum**2).sum(axis=1, keepdims=True) + mass**2)
    along = (momentum * rest).sum(axis=1, keepdims=True)
    first = rest + momentum * (along / (energy + mass) + np.hypot(size, m1)) / mass
    return first, momentum - first


class Toy:
    """One decay an event, with exactly Gaussian errors of a full covariance. Rows: p, π⁻, then any bachelor."""

    def __init__(self, field, count, seed, mother=LAMBDA):
        self.field, self.rng, self.count = field, np.random.default_rng(seed), count
        rng = self.rng
        self.primary = rng.normal(size=(count, 3)) * (0.1, 0.1, 0.007)
        self.momentum = np.column_stack([rng.normal(0, 0.4, (count, 2)), rng.uniform(5, 9, count)])
        point, momentum, bachelors = self.primary, self.momentum, []
        if mother != LAMBDA:
            z = rng.uniform(3, 10, count)
            state = follow(field, point, momentum, -1, z)
            point = np.column_stack([state[:, :2], z])
            bachelor = {XI: MASS[PION], OMEGA: MASS[321]}[mother]
            momentum, other = two_body(rng, momentum_of(state), MASS[mother], (MASS[LAMBDA], bachelor))
            bachelors = [(point, other, -1)]
        self.point = point + momentum / momentum[:, 2:] * (rng.uniform(13, 27, count) - point[:, 2])[:, None]
        proton, pion = two_body(rng, momentum, MASS[LAMBDA], (MASS[PROTON], MASS[PION]))
        measured = [self._measure(*born) for born in [(self.point, proton, 1), (self.point, pion, -1), *bachelors]]
        self.states, self.covariances = (np.stack(part, axis=1) for part in zip(*measured, strict=True))
        self.given = self.primary + rng.normal(size=(count, 3)) * VERTEX_SIGMA
        vertex = np.column_stack([self.given, np.tile(VERTEX_SIGMA**2, (count, 1))]).astype(np.float32)
        self.events = Events(np.arange(count), np.arange(count + 1) * len(measured), vertex)
        self.tracks = batch_of(self.states.reshape(-1, 5), self.covariances.reshape(-1, 5, 5))

    def _measure(self, point, momentum, charge):
        return smear(self.rng, follow(self.field, point, momentum, charge, 30.0))

    def exact(self, event):
        """Mass, decay point, χ²geo and χ²topo, with l/Δl from the fit that includes the primary vertex."""
        states, whiten = self.states[event], np.linalg.inv(np.linalg.cholesky(self.covariances[event]))

        def tracks(point, momenta):
            fitted = follow(self.field, np.tile(point, (2, 1)), momenta.reshape(2, 3), np.array([1, -1]), 30.0, steps=3)
            return np.einsum("tij,tj->ti", whiten, fitted - states).ravel()

        def pointing(v):
            direction = (v[4:7] + v[7:]) / np.linalg.norm(v[4:7] + v[7:])
            return np.concatenate([tracks(v[:3] + v[3] * direction, v[4:]), (v[:3] - self.given[event]) / VERTEX_SIGMA])

        start = np.concatenate([self.point[event], momentum_of(states).ravel()])
        free = least_squares(lambda v: tracks(v[:3], v[3:]), start, method="lm")
        length = np.linalg.norm(free.x[:3] - self.given[event])
        tied = least_squares(pointing, np.concatenate([self.given[event], [length], free.x[3:]]), method="lm")

        def mass(v):
            energy = np.hypot(np.linalg.norm(v[3:].reshape(2, 3), axis=1), (MASS[PROTON], MASS[PION])).sum()
            return np.sqrt(energy**2 - ((v[3:6] + v[6:]) ** 2).sum())

        gradient = np.array([(mass(free.x + 1e-7 * step) - mass(free.x)) / 1e-7 for step in np.eye(9)])
        return {
            "mass": mass(free.x),
            "mass_err": np.sqrt(gradient @ np.linalg.inv(free.jac.T @ free.jac) @ gradient),
            "z": free.x[2],
            "pt": np.hypot(*(free.x[3:5] + free.x[6:8])),
            "chi2_geo": 2 * free.cost,
            "chi2_topo": 2 * tied.cost,
            "l_over_dl": tied.x[3] / np.sqrt(np.linalg.inv(tied.jac.T @ tied.jac)[3, 3]),
        }


def smear(rng, state):
    angle = np.hypot(1.3e-3 * np.abs(state[:, 4]), 2e-4)
    sigma = np.column_stack([np.full((len(state), 2), (2e-3, 6e-3)), angle, angle, 0.012 * np.abs(state[:, 4])])
    correlation = np.eye(5)
    for i, j, value in ((0, 1, 0.2), (0, 2, -0.4), (1, 3, -0.4), (2, 4, -0.4), (2, 3, 0.1), (0, 4, 0.1)):
        correlation[i, j] = correlation[j, i] = value
    noise = rng.normal(size=state.shape) @ np.linalg.cholesky(correlation).T
    return state + sigma * noise, correlation * sigma[:, :, None] * sigma[:, None, :]


def batch_of(states, covariances):
    values = [*states.T[:2], np.full(len(states), 30), *states.T[2:], *covariances[:, *np.tril_indices(5)].T]
    columns = dict(zip(STATE + COVARIANCE, values, strict=True)) | {"tof_m2": np.full(len(states), np.nan)}
    columns = {name: column.astype(np.float32) for name, column in columns.items()}
    return pa.RecordBatch.from_pydict(columns | {"time": np.zeros(len(states), np.int64)}, TRACKS)
