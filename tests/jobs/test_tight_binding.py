"""A fit of graphene's bands by `scipy.optimize.least_squares`, along a path on which they cross."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import opdef
from tests.helpers import differences

BONDS = np.array([[0, 1], [3**0.5 / 2, -0.5], [-(3**0.5) / 2, -0.5]])
GAMMA, K, M = np.zeros(2), np.array([4 * np.pi / 27**0.5, 0]), np.array([np.pi / 3**0.5, np.pi / 3])
PATH = np.concatenate([np.linspace(GAMMA, K, 4, endpoint=False), np.linspace(K, M, 3)])
PHASES = np.exp(1j * PATH @ BONDS.T).sum(-1)
TRUE, START = np.array([0.3, -2.7, 0.1]), np.array([0.0, -2, 0])


def closed_form(parameters):
    onsite, first, second = parameters
    size = abs(PHASES)[:, None]
    return (onsite + second * (size**2 - 3) + abs(first) * size * [-1, 1]).ravel()


def hamiltonian(parameters, phases):
    onsite, first, second = parameters
    level = onsite + second * (abs(phases) ** 2 - 3)
    return np.array([[level, first * phases], [first * np.conj(phases), level]], like=parameters)


def by_vmap(parameters):
    return opdef.vmap(lambda phases: np.linalg.eigvalsh(hamiltonian(parameters, phases)))(PHASES)


def by_writing(parameters):
    onsite, first, second = parameters
    h = np.zeros((len(PATH), 2, 2), complex, like=parameters)
    h[:, 0, 1] = first * PHASES
    h += h.conj().mT
    h[:, [0, 1], [0, 1]] = onsite + second * (abs(PHASES[:, None]) ** 2 - 3)
    return np.linalg.eigh(h).eigenvalues


def by_sorting(parameters):
    h = np.moveaxis(hamiltonian(parameters, PHASES), -1, 0)
    return np.sort(np.linalg.eigvals(h)).real


@pytest.mark.parametrize("bands", [by_vmap, by_writing, by_sorting])
def test_the_fit_finds_the_hoppings(bands):
    def misfit(parameters, measured):
        return bands(parameters).ravel() - measured

    measured, jacobian = closed_form(TRUE), opdef.function(opdef.jacobian(misfit))
    fit = scipy.optimize.least_squares(opdef.function(misfit), START, jacobian, args=[measured])
    assert_allclose(fit.x, TRUE, atol=1e-9)
    assert_allclose(fit.jac, differences(closed_form)(TRUE), atol=1e-9)
