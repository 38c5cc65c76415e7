"""The catalogue, ready to call."""

import inspect

import nonlin


def callable_activation(name):
    """The function, with a value for each parameter that has no default."""
    found = nonlin.get(name)
    parameters = list(inspect.signature(found).parameters.values())[1:]
    return found.with_params(**{p.name: 0.75 for p in parameters if p.default is p.empty})


def names_of(kind):
    return [name for name in nonlin.names() if nonlin.get(name).kind == kind]
