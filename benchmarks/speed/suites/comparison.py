"""The experiment behind `nonlin compare digits`, on nonlin's MLP and on scikit-learn's."""

import statistics
import time

from ..results import NONLIN, Result, Timing

TITLE = "Comparing activations"
PEER = "scikit-learn"
PEER_NAMES = {"relu": "relu", "tanh": "tanh", "sigmoid": "logistic"}
FOLDS_TIMED = 2  # Of ten, which all cost the same.


def run(options):
    if not all(map(options.selects, PEER_NAMES)):
        return
    from sklearn.neural_network import MLPClassifier

    import nonlin
    from nonlin.comparison import folds, loading, metrics, trial
    from nonlin.comparison.learners import mlp, training

    class PeerClassifier(MLPClassifier):
        activations_ = ()  # It learns no parameter of theirs.

        @property
        def network_(self):
            """The experiment diagnoses each trained network."""
            names = [self.activation.replace("logistic", "sigmoid")] * (len(self.coefs_) - 1) + [None]
            return nonlin.Network(list(zip([w.T for w in self.coefs_], self.intercepts_, names, strict=True)))

    class PeerNetwork(mlp.Perceptron):
        def estimator(self, activation, classifies, **settings):
            return PeerClassifier(activation=PEER_NAMES[activation.name], **settings)

    data = loading.load("digits")
    splits, _ = folds.make_folds(data, None, 0)
    activations = [nonlin.get(name) for name in PEER_NAMES]
    grid = [{"learning_rate_init": rate} for rate in training.LEARNING_RATES]
    batch_size, steps = training.budget(len(data.y))
    settings = {"hidden": mlp.DEFAULT_LAYERS, "batch_size": batch_size, "steps": steps, "grid": grid}
    samples, scores = {NONLIN: [], PEER: []}, {NONLIN: [], PEER: []}
    for fold in range(FOLDS_TIMED):
        for name, kind in ((NONLIN, mlp.Perceptron), (PEER, PeerNetwork)):
            experiment = trial.Experiment(
                data, splits, activations, kind(**settings), metrics.METRICS["accuracy"]
            )
            start = time.perf_counter()
            scores[name] += [
                trial.run_trial(experiment, (i, fold))[1].scores[0] for i in range(len(activations))
            ]
            samples[name].append(time.perf_counter() - start)
    # At the highest learning rate, rounding alone can send one fit another way.
    gap = statistics.median(abs(ours - theirs) for ours, theirs in zip(*scores.values(), strict=True))
    wrong = {NONLIN: f"half the accuracies are {gap:.3f} or more from the peer's"} if gap > 0.005 else {}
    times = {name: Timing.of(seconds) for name, seconds in samples.items()}
    yield Result("comparison", "one fold", "digits", "float32", len(data.y), "s", times, wrong)


def section(results):
    (result,) = results
    return (
        f"With relu, tanh and sigmoid, one fold of `nonlin compare digits` takes "
        f"{result.least(NONLIN):.2f} s. "
        f"On the MLP of {PEER} it takes {result.least(PEER):.2f} s, {result.speedup:.1f} times as long."
    )
