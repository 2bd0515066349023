"""Programs as users of JAX's libraries write them. None knows of stepwell.

Each function imports its library and sets the problem up, and returns a function that does the work and can be called
again, with the same results. `small` gives a form for the tests.
"""

import jax
import jax.numpy as jnp
import numpy as np


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def flax_optax(small=False):
    """Adam on a convolutional classifier."""
    import optax
    from flax import nnx

    steps, batch, side, width = (3, 4, 8, 4) if small else (40, 64, 28, 32)

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.first = nnx.Conv(1, width, (3, 3), rngs=rngs)
            self.norm = nnx.BatchNorm(width, rngs=rngs)
            self.second = nnx.Conv(width, width, (3, 3), strides=2, rngs=rngs)
            self.out = nnx.Linear(width * (side // 4) ** 2, 10, rngs=rngs)

        def __call__(self, x):
            x = nnx.avg_pool(nnx.gelu(self.norm(self.first(x))), (2, 2), (2, 2))
            return self.out(nnx.gelu(self.second(x)).reshape(len(x), -1))

    @nnx.jit
    def step(model, optimizer, images, labels):
        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    start, adam = Net(nnx.Rngs(0)), optax.adam(1e-3)
    images, labels = jax.device_put((_normal(batch, side, side, 1), np.arange(batch) % 10))

    def train():
        model = nnx.clone(start)
        optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
        return np.array([step(model, optimizer, images, labels) for _ in range(steps)])

    return train


def equinox(small=False):
    """Adam on a recurrent network."""
    import equinox as eqx
    import optax

    steps, batch, length, width = (3, 2, 4, 8) if small else (60, 32, 64, 64)

    class Net(eqx.Module):
        cell: eqx.nn.GRUCell
        out: eqx.nn.Linear

        def __call__(self, xs):
            state, _ = jax.lax.scan(lambda state, x: (self.cell(x, state), None), jnp.zeros(width), xs)
            return self.out(state)

    optimizer = optax.adam(1e-3)

    @eqx.filter_jit
    def step(model, state, xs, ys):
        value, gradients = eqx.filter_value_and_grad(lambda model: jnp.mean((jax.vmap(model)(xs) - ys) ** 2))(model)
        updates, state = optimizer.update(gradients, state)
        return eqx.apply_updates(model, updates), state, value

    keys = jax.random.split(jax.random.key(0))
    start = Net(eqx.nn.GRUCell(8, width, key=keys[0]), eqx.nn.Linear(width, 1, key=keys[1]))
    xs, ys = jax.device_put((_normal(batch, length, 8), _normal(batch, 1)))

    def train():
        model, state, losses = start, optimizer.init(start), []
        for _ in range(steps):
            model, state, value = step(model, state, xs, ys)
            losses.append(value)
        return np.array(losses)

    return train


def diffrax(small=False):
    """An adaptive solve of the Lotka-Volterra equations, and its gradient."""
    import diffrax as dfx

    solves, end, solver = (1, 1.0, dfx.Bosh3()) if small else (100, 30.0, dfx.Tsit5())

    def field(t, y, rates):
        return jnp.stack([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[2] * y[0] - rates[3])])

    @jax.jit
    @jax.value_and_grad
    def loss(rates):
        times, controller = dfx.SaveAt(ts=jnp.linspace(0, end, 20)), dfx.PIDController(rtol=1e-6, atol=1e-6)
        solution = dfx.diffeqsolve(
            dfx.ODETerm(field), solver, 0, end, 0.1, jnp.ones(2), rates, saveat=times, stepsize_controller=controller
        )
        return jnp.mean(solution.ys**2)

    rates = jnp.array([1.1, 0.4, 0.1, 0.4])
    return lambda: np.array([np.append(*loss(rates)) for _ in range(solves)])


def _classes(rows, columns):
    features = _normal(rows, columns)
    return features, (features @ _normal(columns) + 2 * _normal(rows) > 0).astype(np.float32)


def numpyro(small=False):
    """NUTS on a logistic regression. A small run gives its draws, and a long one their mean, as chains drift apart."""
    import numpyro as pyro
    from numpyro import distributions, infer

    warmup, draws, (features, labels) = (0, 4, _classes(20, 2)) if small else (500, 2000, _classes(1000, 10))

    def model(features, labels):
        weights = pyro.sample("weights", distributions.Normal(0, 1).expand([features.shape[1]]))
        pyro.sample("labels", distributions.Bernoulli(logits=features @ weights), obs=labels)

    kernel = infer.NUTS(model, step_size=0.1)
    chain = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False, jit_model_args=True)

    def sample():
        chain.run(jax.random.key(0), features, labels)
        weights = np.asarray(chain.get_samples()["weights"])
        return weights if small else weights.mean(0)

    return sample


def blackjax(small=False):
    """The same with BlackJAX's NUTS."""
    import blackjax as bj

    draws, (features, labels) = (4, _classes(20, 2)) if small else (2500, _classes(1000, 10))

    def log_density(weights):
        logits = features @ weights
        return jnp.sum(labels * logits - jax.nn.softplus(logits)) - weights @ weights / 2

    nuts = bj.nuts(log_density, step_size=0.04, inverse_mass_matrix=jnp.ones(features.shape[1]))

    @jax.jit
    def sample(key):
        def draw(state, key):
            state, _ = nuts.step(key, state)
            return state, state.position

        _, weights = jax.lax.scan(draw, nuts.init(jnp.zeros(features.shape[1])), jax.random.split(key, draws))
        return weights if small else weights[500:].mean(0)

    return lambda: np.asarray(sample(jax.random.key(0)))


PROGRAMS = {program.__name__: program for program in (flax_optax, equinox, diffrax, numpyro, blackjax)}
