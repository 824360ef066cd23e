"""Optuna chooses the settings here, and each fit runs on a worker, which needs neither Optuna nor Spillway.

It needs `pip install optuna ./clients/python`, and a task `python` with `any_command = true`.
"""

import random
from concurrent.futures import FIRST_COMPLETED, Future, wait

import optuna
import spillway

FITS, AT_ONCE = 16, 4


def fit(rate: float, momentum: float) -> float:
    """Fits a line to noisy points by gradient descent, and returns the mean squared error."""
    noise = random.Random(0)
    points = [(x / 50, 3 * x / 50 + noise.gauss(0, 0.1)) for x in range(100)]
    slope = step = 0.0
    for _ in range(50):
        step = momentum * step - rate * sum(2 * x * (slope * x - y) for x, y in points) / len(points)
        slope += step
        if abs(slope) > 1e6:
            raise OverflowError("the fit diverged")
    return sum((slope * x - y) ** 2 for x, y in points) / len(points)


optuna.logging.set_verbosity(optuna.logging.ERROR)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1, constant_liar=True))
running: dict[Future[float], optuna.Trial] = {}
diverged = 0

with spillway.Executor(task="python") as pool:
    while running or len(study.trials) < FITS:
        while len(running) < AT_ONCE and len(study.trials) < FITS:
            trial = study.ask()
            rate, momentum = trial.suggest_float("rate", 1e-3, 100, log=True), trial.suggest_float("momentum", 0, 0.9)
            running[pool.submit(fit, rate, momentum)] = trial
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            try:
                study.tell(running[future], future.result())
            except OverflowError:
                study.tell(running[future], state=optuna.trial.TrialState.PRUNED)
                diverged += 1
            del running[future]

print(f"{FITS} fits, {diverged} diverged; the least error is {study.best_value:.4f}, at {study.best_params}")
