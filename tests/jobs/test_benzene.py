"""The polarisability of benzene, by a self-consistent Pariser-Parr-Pople model. Its orbitals tie in pairs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from tests.helpers import differences

ANGLES = np.arange(6) * np.pi / 3
SITES = 1.397 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)  # Å
DISTANCES = np.linalg.norm(SITES[:, None] - SITES, axis=-1)
REPULSION = 11.13 / np.hypot(1, 11.13 * DISTANCES / 14.397)  # Ohno's, in eV.
CORE = np.where(np.isclose(DISTANCES, 1.397), -2.4, 0) + np.diag(11.13 - REPULSION.sum(1))
GUESS, NO_FIELD = np.eye(6), np.zeros(2)


def core(field):
    return CORE + np.diag(SITES @ field)


def fock(density, field):
    return core(field) + np.diag(REPULSION @ np.diag(density)) - density * REPULSION / 2


def improved(density, field):
    occupied = np.linalg.eigh(fock(density, field))[1][:, :3]
    return 2 * occupied @ occupied.T


def energy(density, field):
    return np.sum(density * (core(field) + fock(density, field))) / 2


def dipole(density):
    return (1 - np.diag(density)) @ SITES


def dipole_in_numpy(field, steps=50):
    density = GUESS
    for _ in range(steps):
        density = improved(density, field)
    return dipole(density)


def by_fixed_point(field):
    return opdef.fixed_point(lambda density: improved(density, field), GUESS)


def by_while_loop(field, mixing=0.5):
    def step(state):
        change = improved(state[0], field) - state[0]
        return state[0] + mixing * change, np.abs(change).max()

    return opdef.while_loop(lambda state: state[1] > 1e-11, step, (GUESS, np.inf))[0]


@pytest.mark.parametrize("solve", [by_fixed_point, by_while_loop])
def test_the_polarisability_is_the_jacobian_of_the_dipole(solve):
    found = opdef.jacobian(lambda field: dipole(solve(field)))(NO_FIELD)
    assert_allclose(found, differences(dipole_in_numpy)(NO_FIELD), atol=1e-8)


def test_it_is_also_minus_the_hessian_of_the_energy():
    found = opdef.hessian(lambda field: energy(by_fixed_point(field), field))(NO_FIELD)
    assert_allclose(-found, differences(dipole_in_numpy)(NO_FIELD), atol=1e-8)


def test_fermi_occupations_about_a_moving_level_raise_no_doubt():
    """The dipole does not depend on the level, so its gradient in that is rounding, and differs in every basis."""

    def smeared(field):
        levels, orbitals = np.linalg.eigh(fock(GUESS, field))
        return dipole(2 * orbitals / (1 + np.exp(2 * (levels - levels.mean()))) @ orbitals.T)

    assert_allclose(opdef.jacobian(smeared)(NO_FIELD), differences(smeared)(NO_FIELD), atol=1e-8)


def test_a_while_loop_has_the_derivative_of_the_steps_that_it_took():
    """Symmetry makes the density right after one step, so the loop ends after two, before its response converges."""
    found = opdef.jacobian(lambda field: dipole(by_while_loop(field, mixing=1)))(NO_FIELD)
    assert_allclose(found, differences(lambda field: dipole_in_numpy(field, steps=2))(NO_FIELD), atol=1e-8)
